"""The Paddle backend against the protocol: routes, proofs, refusals, and the faults that each route shows."""

import logging
import random
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from optest import dtypes
from optest.backends.base import Request, Unknown
from optest.errors import RouteNotTaken, Unsupported, UsageError

# Through the backend, so that the import leaves logging and signal handlers alone.
PaddleBackend = pytest.importorskip("optest.backends.paddle_backend").PaddleBackend
paddle = pytest.importorskip("paddle")
core, F = paddle.base.core, paddle.nn.functional

BACKEND = PaddleBackend()
FORWARD, STATIC, EAGER = "decomposed-forward", "static-gradient", "eager-gradient"
X = np.array([[0.3, -1.2, 0.7], [1.5, 0.4, -0.6]])
A, B, C = (np.random.default_rng(seed).normal(size=X.shape) for seed in range(3))
CAPTURED = paddle.to_tensor(X)


def request(op, function, inputs, order=0, variant="", dynamic=False, outputs=(0,), **fields):
    def flat(*tensors):
        result = function(*tensors)
        return tuple(result) if isinstance(result, list | tuple) else (result,)

    wrt = tuple(position for position, array in enumerate(inputs) if dtypes.is_floating(array))
    shapes = tuple((Unknown("rows"), *array.shape[1:]) for array in inputs) if dynamic else None
    route = "composite" if variant or fields.get("own_composite") else "kernel"
    return Request(op, flat, len(inputs), wrt, outputs, order, route, variant, shapes=shapes, **fields)


def build(op, function, inputs, cotangents=(), order=0, variant="", **fields):
    with BACKEND.scope():
        return BACKEND.build(request(op, function, inputs, order, variant, **fields), [*inputs, *cotangents])


def run(op, function, inputs, cotangents=(), order=0, variant="", **fields):
    inputs, cotangents = [np.asarray(x) for x in inputs], [np.asarray(x) for x in cotangents]
    program = build(op, function, inputs, cotangents, order, variant, **fields)
    with BACKEND.scope():
        return program.run([*inputs, *cotangents]).results


def same(actual, expected):
    assert len(actual) == len(expected)
    for one, other in zip(actual, expected, strict=True):
        assert one.shape == np.shape(other)
        np.testing.assert_allclose(dtypes.widen(one), dtypes.widen(np.asarray(other)), rtol=1e-10, atol=1e-14)


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, out_grad):
        (x,) = ctx.saved_tensor()
        return 3 * x * x * out_grad


class NumpyCube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.numpy()
        return paddle.to_tensor(ctx.x**3)

    @staticmethod
    def backward(ctx, out_grad):
        return paddle.to_tensor(3 * ctx.x**2 * out_grad.numpy())


# Routes


@pytest.mark.parametrize(
    ("variant", "dynamic"), [("", False), ("", True), (STATIC, False), (STATIC, True), (EAGER, False)]
)
def test_second_and_third_derivatives(variant, dynamic):
    sin, cos = np.sin(X), np.cos(X)
    same(run("sin", paddle.sin, [X], [A, B], 2, variant, dynamic=dynamic), [-sin * A * B, cos * B])
    third = [-cos * A * B * C - sin * B * X, -sin * B * C, -sin * A * C + cos * X]
    same(run("sin", paddle.sin, [X], [A, B, C, X], 3, variant, dynamic=dynamic), third)


def test_variants_grow_with_the_order():
    assert [BACKEND.variants("composite", order, False) for order in range(4)] == [
        (FORWARD,),
        (FORWARD, STATIC),
        (FORWARD, STATIC, EAGER),
        (FORWARD, STATIC, EAGER),
    ]
    assert BACKEND.variants("composite", 2, True) == BACKEND.variants("kernel", 2, False) == ("",)


@pytest.mark.parametrize("variant", ["", FORWARD, STATIC])
def test_one_trace_serves_every_size(variant):
    program = build("softmax", F.softmax, [X], [A], 1, variant, dynamic=True)
    assert "-1x3" in program.text
    assert ('"pd_op.softmax"' in program.text) == (variant != FORWARD)
    assert ("softmax_grad" in program.text) == (variant == "")
    for rows in (1, 2, 5):
        x, dy = np.resize(X, (rows, 3)), np.resize(A, (rows, 3))
        y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        same(program.run([x, dy]).results, [y * (dy - (y * dy).sum(1, keepdims=True))])


@pytest.mark.parametrize("dynamic", [False, True])
def test_unused_repeated_and_integer_results(dynamic):
    def function(x, unused):
        double = x * 2
        return x, double, double, x.argmax(1)

    same(run("f", function, [X, X], dynamic=dynamic), [X, 2 * X, 2 * X, [2, 0]])
    same(run("f", function, [X, X], [A, B, C], 1, dynamic=dynamic, outputs=(0, 1, 2)), [A + 2 * B + 2 * C, 0 * X])


@pytest.mark.parametrize("variant", ["", STATIC])
def test_what_does_not_depend_is_zero(variant):
    same(run("add", paddle.add, [X, X], [A, B, C], 2, variant), [0 * X, 0 * X, B + C])


@pytest.mark.parametrize("variant", ["", FORWARD])
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays(variant, shape):
    x = np.full(shape, 1.5)
    same(run("square", paddle.square, [x], [x], 1, variant), [2 * x * x])


def test_own_composite_is_differentiated():
    for dynamic in (False, True):
        same(run("cube", lambda x: x * x * x, [X], [A], 1, own_composite=True, dynamic=dynamic), [3 * X * X * A])
    assert "blacklist changes nothing" in build("cube", paddle.sin, [X], own_composite=True, blacklist=("sin",)).proof


@pytest.mark.parametrize(
    ("kernel", "composite", "error"),
    [
        (F.silu, F.silu, Unsupported),
        (F.silu, lambda x: F.silu(x) * 1.0, RouteNotTaken),
        (Cube.apply, lambda x: Cube.apply(x * 1.0), RouteNotTaken),
    ],
)
def test_an_own_composite_that_is_the_kernel_again_is_not_passed(kernel, composite, error):
    fields = {"own_composite": True, "kernel": lambda x: (kernel(x),)}
    assert "own decomposition" in build("silu", lambda x: x * F.sigmoid(x), [X], **fields).proof
    with pytest.raises(error, match="composite_api calls"):
        build("silu", composite, [X], **fields)


def test_a_pylayer_runs_to_second_order():
    same(run("cube", Cube.apply, [X], [A, B], 2), [6 * X * A * B, 3 * X * X * B])
    same(run("cube", NumpyCube.apply, [X], [A], 1), [3 * X * X * A])


def test_parameters_made_while_tracing_are_initialised():
    x = X.astype(np.float32)
    same(run("prelu", lambda x: paddle.nn.PReLU()(x), [x], dynamic=True), [np.where(x > 0, x, x / 4)])


# Exchange


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", [name for name in dtypes.ALL if name not in ("uint16", "uint32", "uint64")])
def test_dtypes_are_exchanged_exactly(name, dynamic):
    x = dtypes.round_to(np.abs(X) * 41.123, name)
    if dynamic and name in dtypes.FLOAT8:
        with pytest.raises(Unsupported, match=name):
            run("reshape", lambda x: x.reshape([-1]), [x], dynamic=True)
        return
    (result,) = run("reshape", lambda x: x.reshape([-1]), [x], dynamic=dynamic)
    assert result.dtype == x.dtype
    assert result.tobytes() == x.tobytes()


def test_bfloat16_is_computed_on_as_numbers():
    (result,) = run("cast", lambda x: x.cast("float32"), [dtypes.round_to(X, "bfloat16")])
    same([result], [dtypes.round_to(X, "bfloat16")])


@pytest.mark.parametrize(
    "array", [X.T, X[:, ::2], np.broadcast_to(X[0], (4, 3))], ids=["transposed", "gaps", "broadcast"]
)
def test_strides_reach_the_function(array):
    seen = []

    def function(x):
        seen.append(x.strides)
        return paddle.exp(x)

    same(run("exp", function, [array], [array], 1), [np.exp(array) * array])
    assert seen == [[step // 8 for step in array.strides]]
    assert build("exp", paddle.exp, [array]).strided
    assert not build("exp", paddle.exp, [array], dynamic=True).strided


@pytest.mark.parametrize("dynamic", [False, True])
def test_audit_shows_a_changed_argument(dynamic):
    x = X.copy()
    same(
        build("exp", lambda x: paddle.assign(x.exp(), output=x), [x], dynamic=dynamic).run([x], audit=True).arguments,
        [np.exp(X)],
    )
    same(build("exp", paddle.exp, [x], dynamic=dynamic).run([x], audit=True).arguments, [X])
    same([x], [X])


# Proofs and refusals


def with_glue(function):
    return lambda x: function(x.unsqueeze(0).reshape([1, -1]) * 2).squeeze(0).reshape([2, 3]).cast("float64")


@pytest.mark.parametrize("op", ["tan", "my_op"])
@pytest.mark.parametrize("function", [paddle.tan, Cube.apply], ids=["tan", "pylayer"])
@pytest.mark.parametrize(("variant", "order"), [(FORWARD, 0), (STATIC, 1), (EAGER, 2)])
def test_decomposed_glue_proves_nothing(op, function, variant, order):
    with pytest.raises(Unsupported):
        build(op, with_glue(function), [X], [A, B][:order], order, variant)


@pytest.mark.parametrize("op", ["silu", "my_op"])
def test_glue_that_stays_a_kernel_is_no_fallback(op):
    # With unknown sizes Paddle decomposes neither unsqueeze nor the gradient of slice.
    for variant in (FORWARD, STATIC):
        program = build(op, lambda x: F.silu(x.unsqueeze(0)[0]), [X], [A], 1, variant, dynamic=True)
        assert "silu" in program.proof
        assert "silu_grad" not in program.text


def test_a_forward_that_needs_known_sizes_is_a_fallback():
    assert "unsqueeze" in build("unsqueeze", lambda x: x.unsqueeze(0), [X], variant=FORWARD).proof
    with pytest.raises(RouteNotTaken, match="unsqueeze"):
        build("unsqueeze", lambda x: x.unsqueeze(0), [X], variant=FORWARD, dynamic=True)


def test_a_rule_that_replaces_no_kernel_is_proven_by_the_log():
    assert "scale_grad ran" in build("scale", lambda x: paddle.scale(x, 2.0), [X], [A], 1, STATIC).proof
    with pytest.raises(Unsupported, match="no composite gradient rule for flip"):
        build("flip", lambda x: paddle.flip(x, 0), [X], [A], 1, STATIC)


def test_the_default_blacklist_is_lifted():
    assert "matmul_grad" not in build("matmul", paddle.matmul, [X, X.T], [np.eye(2)], 1, STATIC).text


@pytest.mark.parametrize(
    ("variant", "order", "name"),
    [(FORWARD, 0, "silu"), (FORWARD, 1, "silu_grad"), (STATIC, 1, "pd_op.silu_grad"), (EAGER, 2, "silu_double_grad")],
)
def test_a_blacklisted_op_is_unsupported(variant, order, name):
    assert "silu" in build("silu", F.silu, [X], [A, B][:order], order, variant).proof
    with pytest.raises(Unsupported, match="blacklist"):
        build("silu", F.silu, [X], [A, B][:order], order, variant, blacklist=(name,))


@pytest.mark.parametrize("blacklist", [(), ("pow_grad",)])
def test_the_eager_route_runs_the_rule_of_its_order(blacklist):
    program = build("pow", lambda x: paddle.pow(x, 3.0), [X], [A, B], 2, EAGER, blacklist=blacklist)
    assert program.text == "order 1: pow_grad (kernel)\norder 2: pow_double_grad (composite)"
    assert "tanh_triple_grad" in build("tanh", paddle.tanh, [X], [A, B, C, X], 3, EAGER, blacklist=blacklist).proof


def test_a_blacklist_that_paddle_ignores_is_in_the_proof():
    program = build("sin", lambda x: paddle.sin(F.silu(x)), [X], [A, B], 2, EAGER, blacklist=("silu_double_grad",))
    assert "not honoured for silu_double_grad" in program.proof


@pytest.mark.parametrize(
    ("function", "dtype", "order", "dynamic", "reason"),
    [
        (lambda x: paddle.dot(x, x), "float16", 0, False, "no float16 CPU kernel for dot"),
        (lambda x: paddle.dot(x, x), "float16", 0, True, "no float16 .* for dot"),
        (paddle.exp, "float16", 1, True, "no float16 .* for exp_grad"),
        (paddle.assign, "uint16", 0, False, "uint16"),
        (paddle.erf, "float64", 2, False, "cannot differentiate erf_grad"),
        (lambda x: x * paddle.erf(x), "float64", 2, True, "cannot differentiate erf_grad"),
        (lambda x: paddle.eye(2, dtype=x.dtype), "bfloat16", 0, True, "no bfloat16 static-graph kernel for eye"),
        (NumpyCube.apply, "float64", 2, False, "outside autograd"),
        (lambda x: NumpyCube.apply(x * x), "float64", 2, False, "outside autograd"),
        (Cube.apply, "float64", 0, True, "PyLayer"),
        (NumpyCube.apply, "float64", 0, True, "reads a tensor's values"),
        (lambda x: x if x.sum() > 0 else -x, "float64", 0, True, "reads a tensor's values"),
        (lambda x: paddle.to_tensor(np.array(x)), "float64", 0, True, "numpy"),
        (lambda x: x.data_ptr(), "float64", 0, True, "only eager tensors"),
        (lambda x: paddle.add(x, CAPTURED), "float64", 0, True, "holds an eager tensor"),
        (lambda x: CAPTURED * x, "float64", 0, True, "holds an eager tensor"),
        (lambda x: x * CAPTURED[0], "float64", 0, True, "holds an eager tensor"),
    ],
)
def test_recognised_refusals(function, dtype, order, dynamic, reason):
    x = dtypes.round_to(np.abs(X), dtype)
    with pytest.raises(Unsupported, match=reason):
        run("f", function, [x], [x] * order, order, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_other_errors_are_not_refusals(dynamic):
    with pytest.raises(ValueError, match="InvalidArgument"):
        run("matmul", paddle.matmul, [X, X], dynamic=dynamic)


def test_a_missing_private_name_is_refused_by_name():
    from optest.backends.paddle_backend import private

    with pytest.raises(Unsupported, match=r"has no paddle\.base\.core\.no_such_switch.*paddlepaddle=="):
        private.need("base.core.no_such_switch")


@pytest.mark.parametrize("device", ["gpu:99", "cuda:99", "CUDA:99", "tpu", ""])
def test_a_missing_device_is_a_usage_error(device):
    with pytest.raises(UsageError, match=f"no device '{device}' here; it has cpu"):
        PaddleBackend(device)


def test_decomposable_ops():
    ops = BACKEND.decomposable_ops()
    assert {"p_norm", "put_along_axis", "atan", "batch_norm", "log_softmax", "acos"} <= ops
    assert not {"tan", "conv2d", "pow_grad", "pow_double"} & ops


# Faults of Paddle 3.3.1, each on the route that has it

recorded = pytest.mark.skipif(paddle.__version__ != "3.3.1", reason="the faults are those of Paddle 3.3.1")


def norm(p, axis=-1):
    return lambda x: paddle.linalg.vector_norm(x, p, axis)


def put(reduce):
    return lambda x, index, value: paddle.put_along_axis(x, index, value, 0, reduce, broadcast=False)


@recorded
def test_the_decomposed_norm_ignores_signs():
    same(run("p_norm", norm(np.inf), [[1.0, -3, 2]]), [3])
    same(run("p_norm", norm(np.inf), [[1.0, -3, 2]], variant=FORWARD), [2])


@recorded
@pytest.mark.parametrize(
    ("function", "x", "right"),
    [(norm(np.inf, None), [[1.0, -3], [2, 0.5]], [[0, -1], [0, 0]]), (norm(3), [0.0, 0], [0, 0])],
)
def test_the_composite_norm_gradient_gives_nan(function, x, right):
    same(run("p_norm", function, [x], [1.0], 1), [right])
    assert np.isnan(run("p_norm", function, [x], [1.0], 1, STATIC)[0]).any()


@recorded
@pytest.mark.parametrize(
    ("index", "dy", "right", "wrong"),
    [([1, 0, 2], [2.0, 3, 5], [3, 2, 5], [9, 4, 5]), ([0, 1, 0], [1.0, 1, 1], [0, 1, 1], [1, 1, 1])],
)
def test_the_composite_put_along_axis_gradient_is_wrong(index, dy, right, wrong):
    inputs = [[1.0, 2, 3], index, [4.0, 5, 2]]
    same(run("put_along_axis", put("assign"), inputs, [dy], 1)[1:], [right])
    same(run("put_along_axis", put("assign"), inputs, [dy], 1, STATIC)[1:], [wrong])


@recorded
def test_put_along_axis_falls_back_with_unknown_sizes():
    with pytest.raises(RouteNotTaken, match=r"put_along_axis_grad .* unknown sizes"):
        run("put_along_axis", put("assign"), [[1.0, 2], [1, 0], [4.0, 5]], [[2.0, 3]], 1, STATIC, dynamic=True)


@recorded
@pytest.mark.parametrize("variant", ["", STATIC])
def test_a_product_with_a_zero_gives_nan(variant):
    assert np.isnan(run("put_along_axis", put("mul"), [[0.0, 3], [0], [5.0]], [[1.0, 1]], 1, variant)[0][0])


@recorded
def test_the_composite_pow_double_gradient_gives_nan():
    same(run("pow", lambda x: paddle.pow(x, 1.0), [[0.0]], [[1.0], [1.0]], 2), [[0], [1]])
    assert np.isnan(run("pow", lambda x: paddle.pow(x, 1.0), [[0.0]], [[1.0], [1.0]], 2, EAGER)[0][0])


@recorded
def test_the_matmul_gradient_raises_on_unequal_ranks():
    with pytest.raises(ValueError, match="InvalidArgument"):
        run("matmul", paddle.matmul, [np.ones((2, 1, 3, 4)), np.ones((2, 4, 2))], [np.ones((2, 2, 3, 2))], 1)


@recorded
def test_the_complex_sin_double_gradient_lacks_a_conjugate():
    same(run("sin", paddle.sin, [[1 + 2j]], [[1 + 0j], [1 + 0j]], 2)[:1], [[-np.sin(1 + 2j)]])


# State


def state():
    flags = paddle.base.framework._global_flags()
    return (
        paddle.in_dynamic_mode(),
        paddle.is_grad_enabled(),
        paddle.get_default_dtype(),
        paddle.get_device(),
        (core._is_fwd_prim_enabled(), core._is_bwd_prim_enabled(), core._is_eager_prim_enabled()),
        {key: set(value) for key, value in core.prim_config.items()},
        {name: flags[name] for name in flags.keys()},  # noqa: SIM118
        [str(paddle.static.default_main_program()), str(paddle.static.default_startup_program())],
        (logging.root.level, logging.root.handlers[:], logging.root.filters[:]),
        (random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]),
        getattr(sys, "tracebacklimit", None),
        dict(vars(paddle.Tensor)),
    )


def vandal(x):
    np.random.random()
    paddle.seed(7)
    paddle.set_default_dtype("float64")
    paddle.set_flags({"FLAGS_check_nan_inf": True})
    core._set_prim_all_enabled(True)
    core._set_prim_backward_blacklist("silu_grad")
    paddle.set_grad_enabled(False)
    raise KeyError("planted")


ROUTES = [("", 1, False), ("", 1, True), (FORWARD, 1, True), (STATIC, 1, False), (EAGER, 2, False)]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("variant", "order", "dynamic"), ROUTES)
def test_no_state_leaks(variant, order, dynamic, static):
    with BACKEND.scope():
        paddle.seed(1)
        expected = paddle.rand([2]).numpy()
        paddle.seed(1)
        if static:
            paddle.enable_static()
        before = state()
        results = run("silu", F.silu, [X], [A, B][:order], order, variant, dynamic=dynamic)
        with pytest.raises(KeyError, match="planted"):
            run("silu", vandal, [X], [A, B][:order], order, variant, dynamic=dynamic)
        assert state() == before
        paddle.disable_static()
        same([paddle.rand([2]).numpy()], [expected])
    same(results, run("silu", F.silu, [X], [A, B][:order], order))


def test_a_function_that_switches_to_static_mode_is_undone():
    with BACKEND.scope():
        paddle.enable_static()
    assert paddle.in_dynamic_mode()


def test_the_users_switches_do_not_change_a_route():
    with BACKEND.scope(), paddle.no_grad():
        core._set_prim_all_enabled(True)
        core._set_prim_backward_blacklist("sin_grad")
        assert "cos_grad" in build("cos", paddle.cos, [X], [A], 1, dynamic=True).text
        same(run("sin", paddle.sin, [X], [A], 1, STATIC), [np.cos(X) * A])
        same(run("sin", paddle.sin, [X], [A], 1), [np.cos(X) * A])
        assert core._is_all_prim_enabled()


@pytest.mark.filterwarnings("ignore:Tensor do not have")
def test_the_blacklist_in_paddle_itself_is_put_back():
    build("matmul", paddle.matmul, [X, X.T], [np.eye(2)], 1, STATIC, blacklist=("sin_grad",))
    with BACKEND.scope():
        paddle.enable_static()
        core._set_prim_backward_enabled(True)
        with paddle.static.program_guard(program := paddle.static.Program()):
            x = paddle.static.data("x", [2, 2], "float64")
            x.stop_gradient = False
            paddle.autograd.ir_backward.grad(paddle.sin(paddle.matmul(x, x)), x)
    assert "matmul_grad" in str(program)
    assert "sin_grad" not in [op.name().removeprefix("pd_op.") for op in program.global_block().ops]


@pytest.mark.skipif(sys.platform != "linux", reason="the log is silenced on Linux")
@pytest.mark.parametrize("imported_first", [False, True])
def test_a_fresh_process_is_quiet_and_shows_the_stack_of_a_crash(imported_first):
    source = f"""
        import faulthandler, logging, os, resource, signal, sys
        import numpy as np
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        if {imported_first}:
            import paddle
            print("imported", file=sys.stderr)
        before = logging.root.level, logging.root.handlers[:], os.environ.get("OMP_NUM_THREADS")
        from optest.backends.base import Request
        from optest.backends.paddle_backend import PaddleBackend
        import paddle
        backend, arrays = PaddleBackend(), [np.ones(2)] * 5
        for order, variant in (1, "static-gradient"), (2, "eager-gradient"):
            request = Request("sin", lambda x, y: (paddle.sin(x),), 2, (0, 1), (0,), order, "composite", variant)
            with backend.scope():
                backend.build(request, arrays[: 1 + 2 * order]).run(arrays[: 1 + 2 * order])
        assert before == (logging.root.level, logging.root.handlers, os.environ.get("OMP_NUM_THREADS"))
        signal.raise_signal(signal.SIGSEGV)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=120)
    errors = done.stderr.rpartition("imported\n")[2]
    assert errors.startswith("Fatal Python error: Segmentation fault"), errors
    assert 'File "<string>"' in errors
    assert "C++ Traceback" not in errors


# Scripts


def two_outputs(x, y):
    return x.argmax(1), F.silu(x) * y


@pytest.mark.parametrize(
    ("op", "function", "inputs", "cotangents", "order", "variant", "fields"),
    [
        ("silu", two_outputs, [X, A], [], 0, "", {}),
        ("silu", two_outputs, [X.T, A.T], [B.T, C.T, X.T], 2, "", {"outputs": (1,)}),
        ("silu", two_outputs, [X, A], [B], 1, "", {"outputs": (1,), "dynamic": True}),
        ("silu", two_outputs, [X, A], [B], 1, FORWARD, {"outputs": (1,), "dynamic": True}),
        ("silu", two_outputs, [X, A], [B, C, X], 2, STATIC, {"outputs": (1,), "blacklist": ("multiply_grad",)}),
        ("cube", lambda x: x * x * x, [X], [A], 1, "", {"own_composite": True}),
        ("sum", paddle.sum, [dtypes.round_to(X, "bfloat16")], [], 0, "", {}),
        ("sum", paddle.sum, [dtypes.round_to(X, "bfloat16")], [], 0, "", {"dynamic": True}),
        # On these the route and the kernel disagree, so a script on another route would be seen.
        ("p_norm", norm(np.inf), [X], [], 0, FORWARD, {}),
        ("p_norm", norm(3), [0 * X], [np.ones(2)], 1, STATIC, {}),
        ("prod", paddle.prod, [X], [np.array(2.0), A], 2, STATIC, {}),
        ("pow", lambda x: paddle.pow(x, 1.0), [0 * X], [A, B], 2, EAGER, {"blacklist": ("pow_grad",)}),
        ("pow", lambda x: paddle.pow(x, 1.0), [0 * X], [A, B, C, X], 3, EAGER, {}),
    ],
)
def test_a_script_agrees_with_its_program(op, function, inputs, cotangents, order, variant, fields):
    wanted, arrays = request(op, function, inputs, order, variant, **fields), [*inputs, *cotangents]
    with BACKEND.scope():
        expected = BACKEND.build(wanted, arrays).run(arrays).results
        source, namespace = BACKEND.script(wanted), {}
        assert "optest" not in source
        exec(source, namespace)
        actual = namespace["evaluate"](wanted.function, arrays)
    assert [array.dtype for array in actual] == [array.dtype for array in expected]
    same(actual, expected)


def test_a_plain_number_among_the_outputs():
    same(run("doubled", lambda x: (2 * x, x.ndim), [X]), [2 * X, 2])
