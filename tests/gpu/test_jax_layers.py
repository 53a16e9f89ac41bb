import pytest

import optest

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs JAX's CUDA plugin")

TOKENS, HIDDEN = 512, 4096


def normal(dtype, *shapes):
    return tuple(jax.random.normal(jax.random.key(at), shape, dtype) for at, shape in enumerate(shapes))


def rms_norm():
    def kernel(x, w):
        wide = x.astype("float32")
        return w * (wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    def reference(x, w):
        return w * x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    return jax.jit(kernel), reference, normal("bfloat16", (TOKENS, HIDDEN), (HIDDEN,))


def attention():
    def reference(q, k, v):
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
        return jnp.einsum("bhqk,bkhd->bqhd", weights, v)

    return (
        lambda q, k, v: jax.nn.dot_product_attention(q, k, v),
        reference,
        normal("bfloat16", *[(1, TOKENS, 4, 64)] * 3),
    )


def product():
    """It would be off by 1e-3 in TF32, which JAX uses unless told otherwise."""
    return lambda a, b: a @ b, lambda a, b: (a[..., None] * b).sum(1), normal("float32", (64, 128), (128, 64))


def planted(function):
    """The last element of the first gradient is too large by a quarter of the largest."""
    same = jax.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, grad: (grad.at[(-1,) * grad.ndim].add(abs(grad).max() / 4),))
    return lambda first, *others: function(same(first), *others)


@pytest.mark.parametrize("layer", [rms_norm, attention, product])
def test_a_right_layer_passes_and_one_wrong_element_is_named(layer, wrong_element):
    kernel, reference, args = layer()
    records = optest.check(kernel, args, reference=reference, probes=layer is product)
    assert {record.device for record in records} == {"gpu"}
    with pytest.raises(optest.CheckError) as caught:
        optest.check(planted(kernel), args, reference=reference, probes=False)
    assert wrong_element(caught.value) == (1, tuple(size - 1 for size in args[0].shape))
