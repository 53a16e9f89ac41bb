"""The contract of prim.Op."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from optest import dtypes, prim
from optest.errors import RouteNotTaken, Unsupported


def make(name="own", **rules):
    """An op from keywords such as kernel=, grad_composite= and grad_grad_kernel=."""
    op = prim.Op(name)
    for key, function in rules.items():
        target = op
        for attribute in key.split("_"):
            target = getattr(target, attribute)
        target(function)
    return op


def cube(x):
    return x**3


def cube_grad(x, out_grad):
    return {"x": 3 * x * x * out_grad}


def cube_double_grad(x, out_grad, x_grad_grad):
    return {"x": 6 * x * out_grad * x_grad_grad, "out_grad": 3 * x * x * x_grad_grad}


def cube_triple_grad(x, out_grad, x_grad_grad, x_double_grad_grad, out_grad_double_grad_grad):
    first, second = x_double_grad_grad, out_grad_double_grad_grad
    return {
        "x": 6 * x_grad_grad * (out_grad * first + x * second),
        "out_grad": 6 * x * x_grad_grad * first,
        "x_grad_grad": 6 * x * out_grad * first + 3 * x * x * second,
    }


@pytest.mark.parametrize(
    "rules",
    [
        {"composite": cube},
        {"kernel": cube, "composite": cube},
        {"kernel": cube, "grad_composite": cube_grad},
        {"kernel": cube, "grad_kernel": cube_grad, "composite": cube},
        {"kernel": cube, "grad_kernel": cube_grad, "grad_grad_kernel": cube_double_grad, "composite": cube},
        {"kernel": cube, "grad_composite": cube_grad, "grad_grad_composite": cube_double_grad},
        {"composite": cube, "grad_composite": lambda x, out, out_grad: {"x": 3 * out / x * out_grad}},
    ],
)
def test_any_order_follows_from_the_composite_below(route, verify, normal, rules):
    verify(make(**rules), [normal(2, 3)], orders=4, route=route, unknown=True)


def test_kernels_alone_reach_as_far_as_they_go(verify, build, normal):
    op = make(
        kernel=cube, grad_kernel=cube_grad, grad_grad_kernel=cube_double_grad, grad_grad_grad_kernel=cube_triple_grad
    )
    assert [item.name for item in op.family()] == ["own", "own_grad", "own_double_grad", "own_triple_grad"]
    verify(op, [normal(3)], orders=3)
    with pytest.raises(prim.RuleError, match="own has no derivative of order 4"):
        build(op, [normal(3)], 4)
    with pytest.raises(Unsupported, match="own_grad has no composite rule"):
        build(op, [normal(3)], 1, "composite")


def test_an_op_with_no_gradient_says_so(build):
    with pytest.raises(prim.RuleError, match=r"Add @op\.grad\.kernel"):
        build(make(kernel=np.sin), [np.ones(2)], 1)
    with pytest.raises(Unsupported):
        build(make(kernel=np.sin), [np.ones(2)], 1, "composite")
    with pytest.raises(prim.RuleError, match="nothing to run"):
        make()(np.ones(2))


@pytest.mark.parametrize(("route", "expected"), [("kernel", [1, 2]), ("composite", [3, 4])])
def test_each_route_runs_its_own_rule_at_each_order(build, route, expected):
    op = make(
        kernel=lambda x: x,
        grad_kernel=lambda x: {"x": 2 * x},
        composite=lambda x: 3 * x,
        grad_composite=lambda x: {"x": 4 * x},
    )
    for order in (0, 1):
        program, arguments = build(op, [np.ones(1)], order, route)
        assert program.run(arguments).results[0] == expected[order]


@pytest.mark.parametrize("kind", ["kernel", "composite"])
def test_lists_several_results_and_integers(verify, normal, kind):
    def forward(parts, weight, count, scale=2.0):
        total = (parts[0] + parts[1] * count) * scale
        return total * weight, total.argmax(0), total

    def gradient(parts, weight, count, out, out_grad, scale):
        shared = (out_grad[0] * weight + out_grad[2]) * scale
        return {"parts": [shared, shared * count], "weight": out_grad[0] * out[2]}

    op = make(kernel=forward, **{f"grad_{kind}": gradient})
    inputs = [normal(2, 3), normal(2, 3), normal(2, 3), np.arange(3)]
    orders = 1 if kind == "kernel" else 3
    verify(lambda a, b, weight, count: op([a, b], weight, count=count), inputs, orders, route=kind, unknown=True)


def test_rules_learn_which_gradients_are_wanted(build):
    seen = []

    def gradient(x, y, out_grad, wanted):
        seen.append(wanted)
        return {"y": x * out_grad}

    program, arguments = build(make(kernel=np.multiply, grad_kernel=gradient), [np.ones(2), np.ones(2)], 1, wrt=(1,))
    assert_array_equal(program.run(arguments).results[0], arguments[2])
    assert seen == [{"y"}]


@pytest.mark.parametrize("kind", ["kernel", "composite"])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x: x, "must return a dict such as {'x': ...}"),
        (lambda x: {}, "returned no gradient for 'x'"),
        (lambda x: {"x": x, "xx": x}, "gradient for 'xx', not an input; did you mean 'x'"),
        (lambda x, outgrad: {"x": x}, "takes 'outgrad', which it is not given; did you mean 'out_grad'"),
    ],
)
def test_a_rule_that_breaks_the_convention_is_named(build, kind, rule, message):
    with pytest.raises(prim.RuleError, match=f"the {kind} of own_grad .*{message}"):
        program, arguments = build(make(kernel=cube, **{f"grad_{kind}": rule}), [np.ones(2)], 1, kind)
        program.run(arguments)


@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("kernel", lambda g: g.astype("float64")),
        ("kernel", lambda g: g[None]),
        ("kernel", lambda g: g[:1]),
        ("composite", lambda g: g.astype("float64")),
        ("composite", lambda g: g.T),
        ("composite", lambda g: g[:1]),
        ("composite", lambda g: g.sum(0)),
    ],
)
def test_a_wrong_shape_or_dtype_comes_through(build, normal, kind, spoil, unknown):
    op = make(kernel=cube, **{f"grad_{kind}": lambda out_grad: {"x": spoil(out_grad)}})
    program, arguments = build(op, [normal(2, 3, dtype="float32")], 1, kind, unknown)
    assert_array_equal(program.run(arguments).results[0], spoil(arguments[1]), strict=True)


def test_kernels_see_dtype_and_strides_and_their_writes_are_audited(build):
    seen = []

    def gradient(x, out_grad):
        seen.append((x.dtype, x.strides))
        out_grad *= 2
        return {"x": out_grad}

    x = np.ones((4, 6), np.float16)[::2].T
    program, arguments = build(make(kernel=cube, grad_kernel=gradient), [x], 1)
    before = arguments[1].copy()
    assert_array_equal(program.run(arguments, audit=True).arguments[1], 2 * before)
    assert_array_equal(arguments[1], before)
    assert seen == [(x.dtype, x.strides)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("order", [0, 1])
def test_a_composite_computes_half_precision_in_float32(build, dtype, order):
    def survives(x):
        return (x + 5000) - 5000

    op = make(kernel=lambda x: x, composite=survives, grad_composite=lambda x: {"x": survives(x)})
    x = dtypes.round_to(np.array([0.5, 0.25]), dtype)
    program, arguments = build(op, [x], order, "composite")
    assert_array_equal(program.run(arguments).results[0], x, strict=True)
    program, arguments = build(survives, [x], 0, "composite", own_composite=True)
    assert_array_equal(program.run(arguments).results[0], x, strict=True)


def test_an_unknown_size_that_turns_out_to_be_one_broadcasts(build, normal):
    op = make(kernel=np.multiply, grad_composite=lambda x, y, out_grad: {"x": out_grad * y, "y": out_grad * x})
    program, _ = build(op, [normal(2, 3), normal(2, 3)], 1, "composite", unknown=True)
    x, y, cotangent = normal(4, 1), normal(1, 5), normal(4, 5)
    x_grad, y_grad = program.run([x, y, cotangent]).results
    assert_allclose(x_grad, (cotangent * y).sum(1, keepdims=True), strict=True)
    assert_allclose(y_grad, (cotangent * x).sum(0, keepdims=True), strict=True)


@pytest.mark.parametrize("shape", [(4,), (None,)])
def test_a_kernel_may_size_its_result_by_values(shape):
    positive = make(kernel=lambda x: x[x > 0])
    program = prim.trace(lambda x: positive(x).mean(), shape)
    assert program(np.array([1.0, 2, 3, 6])) == 3
    assert program(np.array([1.0, -2, 3, -6])) == 2


def test_a_known_size_stays_known_through_a_kernel():
    seen = []
    prim.trace(lambda x: seen.append(make(kernel=cube)(x).shape[1]), (None, 16))
    assert seen == [16]


@pytest.mark.parametrize("use", [int, bool, range, np.sqrt, lambda size: size == 3, lambda size: size > 1])
def test_a_rule_that_reads_an_unknown_size_has_not_taken_the_route(build, use):
    def gradient(x, out_grad):
        use(x.shape[0])
        return {"x": out_grad}

    op = make(kernel=lambda x: x, grad_composite=gradient)
    build(op, [np.ones(3)], 1, "composite")
    with pytest.raises(RouteNotTaken, match=r"unknown size \?0, at .*test_own_ops.py:\d+"):
        build(op, [np.ones(3)], 1, "composite", unknown=True)


def test_a_composite_that_calls_its_own_kernel_has_not_taken_the_route(build):
    op = make(kernel=cube, composite=lambda x: op(x))
    with pytest.raises(RouteNotTaken, match="kernel of own is still"):
        build(op, [np.ones(3)], 0, "composite")
    with pytest.raises(RouteNotTaken, match="runs the kernel of own"):
        build(make(kernel=cube), [np.ones(3)], 0, "composite", op="own", own_composite=True)


def test_ops_of_one_name_do_not_disturb_each_other():
    first, second, x = make("dot", kernel=lambda x: x + 1), make("dot", kernel=lambda x: x + 2), np.ones(2)
    assert_array_equal(prim.trace(lambda x: first(x) * second(x) * prim.dot(x, x), x)(x), [12, 12])
    with pytest.raises(prim.RuleError, match=r"make a prim\.Op of your own"):
        prim.dot.grad.composite(cube_grad)
