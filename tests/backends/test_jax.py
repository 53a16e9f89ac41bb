from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import optest
from optest import dtypes
from optest.backends import RouteNotTaken, Unsupported

jax = pytest.importorskip("jax")
jnp = jax.numpy


def with_rule(body, backward):
    """A custom_vjp called `fused`, from its body and `backward(x, out_grad)`."""

    @jax.custom_vjp
    def fused(x):
        return body(x)

    fused.defvjp(lambda x: (body(x), x), lambda x, out_grad: (backward(x, out_grad),))
    return fused


wrong_sin = with_rule(jnp.sin, lambda x, out_grad: 7 * out_grad)


@pytest.mark.parametrize(
    ("function", "values", "dtype"),
    [
        (lambda x: jnp.log(jnp.exp(x)), [100], "float32"),
        (lambda x: x + 1 - 1, [1e-9], "float32"),
        (lambda x: x * x / x, [300], "float16"),
        (lambda x: (x + 256) * 1 - 256, [0.25], "bfloat16"),
        (jnp.linalg.norm, [300, 400], "float16"),
        (jax.grad(lambda x: jnp.sinc(x[0])), [1e-16], "float64"),
    ],
)
def test_compiling_hides_nothing_that_eager_mode_gets_wrong(on_jax, function, values, dtype):
    x = dtypes.round_to(np.array(values), dtype)
    with jax.enable_x64(dtype == "float64"):
        eager = np.asarray(function(jnp.asarray(x)), np.float64)
    assert_allclose(on_jax.run(function, [x])[0].astype(np.float64), eager, rtol=1e-6)


def test_a_large_program_is_not_simplified_either(on_jax):
    (result,) = on_jax.run(lambda x: jnp.log(jnp.exp(x)), [np.full(1 << 17, 100, np.float32)])
    assert np.isinf(result).all()


def test_the_gradient_of_a_batched_product_compiles(on_jax, draw):
    x, y, dy = draw(2, 3, 4), draw(2, 4, 3), draw(2, 3, 3)
    for actual, right in zip(on_jax.run(jnp.matmul, [x, y], [dy], order=1), (dy @ y.mT, x.mT @ dy), strict=True):
        assert_allclose(actual, right)


def test_a_float32_op_runs_without_64_bits_as_it_does_for_its_users(on_jax, draw):
    (result,) = on_jax.run(lambda x, i: jnp.zeros(3) + x[i], [draw(3, dtype="float32"), np.array([2, 0, 1])])
    assert result.dtype == np.float32


def test_integers_are_never_narrowed_in_silence(on_jax, draw):
    x, small, large = draw(1, dtype="float32"), np.array([5]), np.array([1 << 40])
    assert_array_equal(on_jax.run(lambda x, n: n + 1, [x, large]), [large + 1])
    with pytest.raises(Unsupported, match="narrow"):
        on_jax.call(on_jax.build(lambda x, n: n + 1, [x, small]), [x, large])


def test_a_float64_callback_runs_and_cannot_be_exported(on_jax, draw):
    def called_back(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    x = draw(3)
    assert_array_equal(on_jax.run(called_back, [x]), [np.sin(x)])
    with pytest.raises(Unsupported, match="callbacks"):
        on_jax.run(called_back, [x], [x], order=1)
    with pytest.raises(Unsupported, match="callbacks"):
        on_jax.run(called_back, [x], shapes=[("n",)])


def test_a_rule_in_numpy_runs_once_and_is_refused_at_second_order(on_jax, draw):
    x, dy = draw(3), draw(3)
    in_numpy = with_rule(jnp.sin, lambda x, out_grad: np.cos(x) * np.asarray(out_grad))
    assert_allclose(on_jax.run(in_numpy, [x], [dy], order=1), [np.cos(x) * dy])
    with pytest.raises(Unsupported, match="numpy"):
        on_jax.run(in_numpy, [x], [dy, dy], order=2)
    with pytest.raises(jax.errors.TracerArrayConversionError):
        on_jax.run(np.sin, [x], [dy], order=1)


def test_a_dtype_without_a_kernel_is_a_refusal(on_jax, draw):
    with pytest.raises(Unsupported, match="does not accept dtype"):
        on_jax.run(jax.lax.erf, [draw(3, dtype="complex64")])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (wrong_sin, None),
        (wrong_sin, [("n",)]),
        (jax.jit(wrong_sin), None),
        (jax.checkpoint(wrong_sin), None),
        (lambda x: jax.lax.map(wrong_sin, x), None),
        (lambda x: jax.lax.cond(x[0] < 99, wrong_sin, jnp.negative, x), None),
        (with_rule(wrong_sin, lambda x, out_grad: 7 * out_grad), None),
    ],
)
def test_the_composite_route_strips_a_rule_at_any_depth(on_jax, draw, function, shapes):
    x, dy = draw(3), draw(3)
    for evaluate in (on_jax.run, on_jax.script):
        assert_allclose(evaluate(function, [x], [dy], order=1, shapes=shapes), [7 * dy])
        assert_allclose(evaluate(function, [x], [dy], order=1, shapes=shapes, route="composite"), [np.cos(x) * dy])


@pytest.mark.parametrize(
    ("function", "order"),
    [(jax.nn.softmax, 1), (jax.nn.relu, 0), (with_rule(lambda x: x, lambda x, out_grad: -out_grad), 1)],
)
def test_nothing_to_strip(on_jax, draw, function, order):
    x = draw(3)
    with pytest.raises(Unsupported):
        on_jax.build(function, [x], [x] * order, order=order, route="composite")


def test_a_blacklisted_rule_stays(on_jax, draw):
    x, dy = draw(3), draw(3)
    fields = {"order": 1, "route": "composite", "blacklist": ("fused_grad",)}
    with pytest.raises(Unsupported, match="fused_grad"):
        on_jax.build(wrong_sin, [x], [dy], **fields)
    for evaluate in (on_jax.run, on_jax.script):
        gradients = evaluate(lambda x: wrong_sin(jax.nn.relu(x)), [x], [dy], **fields)
        assert_allclose(gradients, [7 * dy * (x > 0)])


def test_a_composite_that_calls_the_custom_op_again_is_a_fallback(on_jax, draw):
    with pytest.raises(RouteNotTaken, match="fused"):
        on_jax.build(lambda x: wrong_sin(x) + 0, [draw(3)], kernel=wrong_sin)
    on_jax.build(lambda x: jax.nn.relu(x) ** 2, [draw(3)], kernel=lambda x: jax.nn.relu(x) * x)


def test_an_export_that_needs_a_lower_bound_gets_one_and_size_zero_is_refused(on_jax, draw):
    program = on_jax.build(lambda x: jax.lax.top_k(x, 2)[0], [draw(4)], shapes=[("n",)])
    for size in (9, 2):
        x = draw(size)
        assert_array_equal(on_jax.call(program, [x]).results, [np.sort(x)[:-3:-1]])
    with pytest.raises(Unsupported, match="at least 1"):
        on_jax.call(program, [draw(0)])


def test_the_script_of_an_export_runs_at_third_order(on_jax, draw):
    x, u, v, dy, w = draw(4, 2), draw(4, 2), draw(4, 2), draw(2), draw(2)
    arguments = (lambda x: (x**3).sum(0), [x], [dy, u, v, w])
    expected = [6 * dy * u * v + 6 * x * u * w, 6 * (x * u * v).sum(0), 6 * x * dy * v + 3 * x * x * w]
    for actual, right in zip(on_jax.script(*arguments, order=3, shapes=[("n", 2)]), expected, strict=True):
        assert_allclose(actual, right)


def test_jax_options_are_put_back_after_a_failure(on_jax, draw):
    def untidy(x):
        jax.config.update("jax_numpy_rank_promotion", "raise")
        raise KeyError("planted")

    before = dict(jax.config.values)
    with pytest.raises(KeyError):
        on_jax.run(untidy, [draw(3)])
    assert jax.config.values == before
    assert not jax.config.jax_enable_x64


def test_decomposable_ops_have_a_rule_to_strip(on_jax):
    names = on_jax.backend.decomposable_ops()
    assert "relu" in names
    assert "softmax" not in names


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("slope", [1.0, 1.2])
def test_a_function_that_refuses_float64_beside_its_own_arrays_is_its_own_truth(dtype, slope):
    sine = jax.custom_jvp(lambda x: jnp.sin(x))
    sine.defjvps(lambda tangent, out, x: tangent * jnp.cos(x) * slope)
    weights, x = jnp.array([0.3, 2, -1], dtype), jnp.array([0.5, -0.7, 0.1], dtype)
    with nullcontext() if slope == 1 else pytest.raises(optest.CheckError, match="gradient of x is wrong"):
        records = optest.check(lambda x: jax.lax.mul(sine(x), weights), x, probes=False)
        assert records[-1].status == "passed"


@pytest.mark.parametrize("within", ["nothing", "jit", "scan"])
def test_a_numpy_constant_has_the_dtype_of_each_run_and_the_users_afterwards(within):
    weights, seen, x = np.array([0.3, 2, -1]), set(), jnp.array([0.5, -0.7, 0.1])

    def scaled(x):
        seen.add((x.dtype.name, jnp.asarray(weights).dtype.name))
        return jnp.sin(x) * weights

    def step(carry, _):
        return scaled(carry), None

    ways = {"nothing": scaled, "jit": jax.jit(scaled), "scan": lambda x: jax.lax.scan(step, x, None, 2)[0]}
    optest.check(ways[within], x, probes=False)
    assert seen - {("float64", "float32")} == {("float32", "float32"), ("float64", "float64")}
    assert (x * weights).dtype == np.float32
