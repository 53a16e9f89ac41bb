"""The errors by which JAX says that it does not offer something. Any other error fails a check."""

from __future__ import annotations

import jax

from optest.backends.framework import Refusals

# What tracing raises for code that needs the values of its arrays.
NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)

REFUSALS = Refusals(
    "JAX",
    packages=("jax", "jaxlib"),
    rule_callers=("_flatten_bwd", "_flatten_jvp"),
    of_dtype=[
        r"does not accept dtype",
        r"unsupported (?:input )?dtype",
        r"(?:does not support|not (?:supported|implemented|defined) for) complex",
    ],
    of_route=[
        r"translation rule for primitive '\w+' not found for platform",
        # No derivative.
        r"(?:differentiation|transpose|linearization) rule .*not implemented",
        r"callbacks do not support (?:JVP|transpose)",
        r"FFI call to .+ cannot be differentiated",
        r"reverse-mode differentiation does not work for lax.while_loop",
        r"can't apply forward-mode autodiff \(jvp\) to a custom_vjp",
        r"gradients are only implemented if",
        r"gradient with respect to \w+ is not supported",
        # No batching.
        r"batching rule for '\w+' not implemented",
        r"vmap is only supported for the .+ primitive when vmap_method",
        # No export.
        r"serialization of host_callbacks is not yet implemented",
        r"cannot serialize code with custom calls",
        r"shape polymorphism .*(?:not (?:yet )?(?:implemented|supported)|only when)",
        r"associative scan over axis of non-constant size",
    ],
)
