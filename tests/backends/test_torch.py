import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from optest.backends import RouteNotTaken, Unsupported

torch = pytest.importorskip("torch")
F = torch.nn.functional
FORWARD, BACKWARD = ({"route": "composite", "variant": variant} for variant in ("forward", "backward"))


def function_of(forward, backward):
    """An autograd.Function from `forward(x)` and `backward(ctx, out_grad)`, with x in `ctx.saved_tensors`."""

    def saving(ctx, x):
        ctx.save_for_backward(x)
        return forward(x)

    methods = {"forward": staticmethod(saving), "backward": staticmethod(backward)}
    return type("Fused", (torch.autograd.Function,), methods).apply


def twice_x(ctx, out_grad):
    return 2 * ctx.saved_tensors[0] * out_grad


@torch.library.custom_op("backend_tests::square", mutates_args=())
def opaque_square(x: torch.Tensor) -> torch.Tensor:
    return x * x


@pytest.mark.parametrize(
    "layout", [np.transpose, lambda a: a[::2, ::2], lambda a: np.broadcast_to(a[:1], (3, 4)), lambda a: a]
)
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_inputs_and_cotangents_keep_their_strides(on_torch, draw, layout, dtype):
    seen = []
    spy = function_of(lambda x: seen.append(x.stride()) or x + 1, lambda ctx, dy: seen.append(dy.stride()) or dy)
    x = layout(draw(4, 4, dtype=dtype))
    for evaluate in (on_torch.run, on_torch.script):
        assert_array_equal(evaluate(spy, [x], [x], order=1)[0], x)
    assert seen == [tuple(step // x.itemsize for step in x.strides)] * 4


def test_the_audit_shows_a_cotangent_that_was_written_to(on_torch, draw):
    x, dy = draw(3), draw(3)
    program = on_torch.build(function_of(lambda x: 2 * x, lambda ctx, dy: dy.mul_(2)), [x], [dy], order=1)
    assert_array_equal(on_torch.call(program, [x, dy], audit=True).arguments, [x, 2 * dy])


def test_the_first_order_runs_the_backward_that_training_runs(on_torch, draw):
    x = draw(3)
    graph_wanted = function_of(torch.clone, lambda ctx, dy: dy * torch.is_grad_enabled())
    assert_array_equal(on_torch.run(graph_wanted, [x], [x], order=1), [[0, 0, 0]])


def test_once_differentiable_is_a_refusal_but_a_detached_backward_gives_its_zeros(on_torch, draw):
    x = draw(3)
    declared = function_of(torch.square, torch.autograd.function.once_differentiable(twice_x))
    assert_allclose(on_torch.run(declared, [x], [x], order=1), [2 * x * x])
    with pytest.raises(Unsupported, match="once"):
        on_torch.run(lambda x: declared(x.sin()), [x], [x, x], order=2)
    silent = function_of(torch.square, lambda ctx, dy: twice_x(ctx, dy).detach())
    assert_array_equal(on_torch.run(silent, [x], [x, x], order=2), np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("function", "dtype", "order"),
    [
        (torch.erf, "complex64", 0),
        (torch.floor, "complex64", 0),
        (F.relu, "complex64", 0),
        (lambda x: torch.maximum(x, x), "complex64", 0),
        (torch.linalg.inv, "float16", 0),
        (torch.fft.fft, "bfloat16", 0),
        (lambda x: torch.heaviside(x, x), "float64", 1),
        (opaque_square, "float64", 1),
    ],
)
def test_recognised_refusals(on_torch, draw, function, dtype, order):
    x = draw(2, 2, dtype=dtype)
    with pytest.raises(Unsupported):
        on_torch.run(function, [x], [x] * order, order=order)


def written_in_place(x):
    y = F.silu(x)
    y[:, 0] = 0
    return y.unsqueeze_(0).tanh_()[0]


@pytest.mark.parametrize(
    ("function", "route", "dtype"),
    [
        (lambda x: x.softmax(-1), FORWARD, "float64"),
        (lambda x: x.softmax(-1), BACKWARD, "float64"),
        (lambda x: F.layer_norm(x, (3,)), FORWARD, "float64"),
        (lambda x: x / torch.linalg.vector_norm(x, 3), FORWARD, "complex128"),
        (lambda x: x * torch.vdot(x[0], x[1]), FORWARD, "complex128"),
        (torch.tanh, BACKWARD, "complex128"),
        (lambda x: F.gelu(x) * x.detach(), FORWARD, "float64"),
        (written_in_place, FORWARD, "float64"),
    ],
)
@pytest.mark.parametrize("order", [1, 2])
def test_composites_and_their_scripts_agree_with_a_correct_kernel(on_torch, draw, function, route, dtype, order):
    x, *cotangents = (draw(4, 3, dtype=dtype) for _ in range(order + 1))
    expected = on_torch.run(function, [x], cotangents, order=order)
    for evaluate in (on_torch.run, on_torch.script):
        assert_allclose(evaluate(function, [x], cotangents, order=order, **route), expected, rtol=1e-9, atol=1e-12)


def test_a_cast_inside_a_rule_keeps_the_gradient(on_torch, draw):
    x, dy = draw(5, dtype="float16"), draw(5, dtype="float16")
    (gradient,) = on_torch.run(torch.mean, [x], [dy[0, ...]], order=1, **FORWARD)
    assert_allclose(gradient, np.full(5, dy[0] / 5), rtol=2e-3)


@pytest.mark.parametrize("shapes", [None, [("n",)]])
@pytest.mark.parametrize(
    ("op", "route", "planted"),
    [("silu", FORWARD, lambda x: 7 * x), ("silu_backward", BACKWARD, lambda out_grad, x: 7 * out_grad)],
)
def test_a_wrong_rule_changes_its_own_variant_only(on_torch, draw, monkeypatch, op, route, planted, shapes):
    x, dy = draw(3), draw(3)
    right = on_torch.run(F.silu, [x], [dy], order=1)
    monkeypatch.setitem(torch._decomp.decomposition_table, getattr(torch.ops.aten, op).default, planted)
    for each in (FORWARD, BACKWARD, {}):
        for evaluate in (on_torch.run, on_torch.script):
            gradients = evaluate(F.silu, [x], [dy], order=1, shapes=shapes, **each)
            assert_allclose(gradients, [7 * dy] if each is route else right)


def test_the_proof_and_the_text_show_the_op_gone(on_torch, draw):
    program = on_torch.build(lambda x: x.softmax(0), [draw(3)], **FORWARD)
    assert "aten._softmax" in program.proof
    assert "aten.exp" in program.text
    assert "softmax" not in program.text


@pytest.mark.parametrize(
    ("function", "route"),
    [
        (torch.sin, FORWARD),
        (torch.sin, BACKWARD),
        (lambda x: x.float().t().unbind()[0].double().expand(3, 3), FORWARD),
        (lambda x: torch.cat([x[:1], x[1:]]), BACKWARD),
        (lambda x: x.flip(0), FORWARD),
        (lambda x: x.clamp(-9, 9).sort().values, FORWARD),
        (lambda x: x * torch.arange(3).clamp(1), FORWARD),
        (function_of(F.silu, twice_x), FORWARD),
        (lambda x: function_of(torch.square, twice_x)(x).tanh(), BACKWARD),
        (lambda x: F.silu(opaque_square(x)), FORWARD),
    ],
)
def test_glue_primitives_and_opaque_ops_prove_nothing(on_torch, draw, function, route):
    x = draw(3, 3)
    with pytest.raises(Unsupported):
        on_torch.build(function, [x], [x], order=1, **route)


def test_a_composite_that_calls_the_custom_op_again_is_a_fallback(on_torch, draw):
    for kernel in (function_of(torch.square, twice_x), opaque_square):
        with pytest.raises(RouteNotTaken, match=r"Fused|backend_tests\.square"):
            on_torch.build(lambda x, kernel=kernel: kernel(x) + 0, [draw(3)], kernel=kernel)
        assert "aten.mul" in on_torch.build(lambda x: x * x, [draw(3)], kernel=kernel).proof


@pytest.mark.parametrize(
    ("entry", "refused"),
    [("softmax", [FORWARD]), ("aten._softmax", [FORWARD]), ("softmax_grad", [FORWARD, BACKWARD]), ("pow_grad", [])],
)
def test_blacklist(on_torch, draw, entry, refused):
    x = draw(3)
    for route in (FORWARD, BACKWARD):
        fields = {"order": 1, "blacklist": (entry,), **route}
        if route in refused:
            with pytest.raises(Unsupported, match=entry):
                on_torch.build(lambda x: x.softmax(0), [x], [x], **fields)
        else:
            assert entry in on_torch.build(lambda x: x.softmax(0), [x], [x], **fields).proof


def test_a_blacklisted_op_stays_while_another_is_decomposed(on_torch, draw):
    program = on_torch.build(lambda x: F.silu(x).softmax(0), [draw(3)], blacklist=("softmax",), **FORWARD)
    assert "_softmax" in program.text
    assert "silu" not in program.text


def test_an_op_that_the_tracer_renames_is_decomposed_too(on_torch, draw):
    def normalise(x):
        return F.batch_norm(x, None, None, training=True)

    assert "batch_norm" in on_torch.build(normalise, [draw(4, 3)], shapes=[("n", 3)]).text
    assert "batch_norm" not in on_torch.build(normalise, [draw(4, 3)], shapes=[("n", 3)], **FORWARD).text


@pytest.mark.parametrize("route", [{}, FORWARD, BACKWARD])
def test_sizes_zero_and_one_are_traced_again(on_torch, draw, route):
    x = draw(4, 3)
    program = on_torch.build(F.gelu, [x], [x], order=1, shapes=[("n", 3)], **route)
    for rows, traces in ((7, 1), (1, 2), (0, 3), (2, 3)):
        x, dy = draw(3, rows).T, draw(rows, 3)
        assert_allclose(on_torch.call(program, [x, dy]).results, on_torch.run(F.gelu, [x], [dy], order=1))
        assert f"traces so far: {traces}" in program.proof


@pytest.mark.parametrize("condition", [lambda n: n > 128, lambda n: n == 4, lambda n: n == 5, lambda n: n % 2 == 0])
def test_a_branch_on_a_size_is_followed(on_torch, draw, condition):
    program = on_torch.build(lambda x: 2 * x if condition(x.shape[0]) else 3 * x, [draw(4)], shapes=[("n",)])
    for size in (4, 5, 6, 129, 128):
        x = draw(size)
        assert_allclose(on_torch.call(program, [x]).results, [2 * x if condition(size) else 3 * x])


def test_a_size_fixed_on_the_far_side_of_a_branch_is_found(on_torch, draw):
    program = on_torch.build(lambda x: x / int(x.shape[0]) if x.shape[0] > 128 else x, [draw(4)], shapes=[("n",)])
    with pytest.raises(RouteNotTaken, match="129"):
        on_torch.call(program, [draw(129)])


def test_a_size_fixed_in_a_backward_is_located(on_torch, draw):
    x = draw(4)
    fixed = function_of(torch.clone, lambda ctx, dy: dy / len(dy))
    with pytest.raises(RouteNotTaken, match="axis 0 of input 0 to 4, in FusedBackward"):
        on_torch.build(fixed, [x], [x], order=1, shapes=[("n",)])


def copied_in_c(x):
    result = torch.empty_like(x)
    ctypes.memmove(result.data_ptr(), x.data_ptr(), 8)
    return result


@pytest.mark.parametrize(
    "function",
    [
        copied_in_c,
        function_of(lambda x: torch.from_numpy(np.square(x.detach().numpy())), twice_x),
        opaque_square,
        lambda x: x * x.max().item(),
        lambda x: x if x.sum() > 0 else -x,
    ],
)
def test_code_that_needs_values_cannot_be_traced(on_torch, draw, function):
    with pytest.raises(Unsupported, match="cannot trace"):
        on_torch.build(function, [draw(4)], shapes=[("n",)])


def test_torch_state_is_put_back_after_a_failure(on_torch, draw):
    def state():
        switches = torch.get_default_dtype(), torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()
        return switches, torch.get_rng_state().tolist(), torch.get_default_device(), torch.ones(1).add(1).item()

    def untidy(x):
        torch.manual_seed(5), torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False)
        torch.use_deterministic_algorithms(True), torch.set_default_device("meta")
        raise KeyError("planted")

    before = state()
    for route in ({}, FORWARD):
        with pytest.raises(KeyError):
            on_torch.run(untidy, [draw(3)], **route)
        assert state() == before


def test_decomposable_ops_are_public_forward_names(on_torch):
    names = on_torch.backend.decomposable_ops()
    assert {"softmax", "layer_norm", "gelu", "vector_norm"} <= names
    assert not {"add", "view", "gather"} & names
    assert not [name for name in names if name.strip("_") != name or "backward" in name or name.endswith("_grad")]
