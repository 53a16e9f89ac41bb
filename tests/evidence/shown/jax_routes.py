"""Evidence for cases/known_faults/jax_routes.toml."""

import numpy as np

from shown.frameworks import jax, jnp


def along(function, x, *tangents, dtype="float32"):
    """Forward mode, once for each tangent."""

    def derivative(function, tangent):
        return lambda x: jax.jvp(function, (x,), (jnp.array(tangent, dtype),))[1]

    for tangent in tangents:
        function = derivative(function, tangent)
    return function(jnp.array(x, dtype))


def jax_jvp_p_norm_empty():
    return along(jnp.linalg.vector_norm, [], []), 0


def jax_jvp_logcumsumexp_second_order():
    p = 1 / (1 + np.exp(-8))
    return along(jax.lax.cumlogsumexp, [150, 142], [1, 0], [1, 0])[1], p * (1 - p)


def jax_compiled_prod_fixes_sizes():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32")
    try:
        jax.export.export(jax.jit(jax.grad(jnp.prod)))(x)
    except jax.errors.InconclusiveDimensionOperation:
        return "refused", "exported"
    return "exported", "exported"
