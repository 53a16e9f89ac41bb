"""JAX's Pallas kernels in interpret mode. Each function is a whole test, given `optest.check`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.gpu import attention, layer_norm, rms_norm, softmax

from optest import Float, Size

ROWS = Float((Size(2, min=1), Size(3, min=1), Size(40, min=1)), dtype="float32")
WEIGHT = Float((40,), dtype="float32")


def pallas_softmax(check):
    check(partial(softmax.softmax, interpret=True), ROWS, reference=jax.nn.softmax, backend="jax", order=0)


def pallas_layer_norm(check):
    kernel = partial(layer_norm.layer_norm, interpret=True)
    check(kernel, (ROWS, WEIGHT, WEIGHT), reference=layer_norm.layer_norm_reference, backend="jax")


def pallas_rms_norm(check):
    kernel = partial(rms_norm.rms_norm, interpret=True)
    check(kernel, (ROWS, WEIGHT, WEIGHT), reference=rms_norm.rms_norm_reference, backend="jax")


def pallas_attention(check):
    kernel = partial(attention.mha, block_sizes=attention.BlockSizes(*[16] * 6), interpret=True)
    q, k, v = jax.random.normal(jax.random.key(0), (3, 1, 32, 2, 16))
    check(kernel, (q, k, v, None), {"sm_scale": 0.25, "causal": True}, reference=attention.mha_reference)


TESTS = [pallas_softmax, pallas_layer_norm, pallas_rms_norm, pallas_attention]


def planted(function, order):
    """The last element of the first gradient, or of the output if there is none, is too large."""

    def spoil(array):
        return array.at[(-1,) * array.ndim].add(jnp.abs(array).max() / 4)

    tamper = jax.custom_vjp(lambda x: x)
    tamper.defvjp(lambda x: (x, None), lambda _, gradient: (spoil(gradient),))

    def with_fault(first, *others, **keywords):
        result = function(tamper(first), *others, **keywords)
        return result if order else spoil(result)

    return with_fault
