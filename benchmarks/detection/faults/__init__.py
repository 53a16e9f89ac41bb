"""The planted faults by kind. Every one is declared with ordinary specs and no chosen values."""

from benchmarks.detection.faults import (
    complex_numbers,
    formulas,
    indices,
    magnitudes,
    memory,
    orders,
    precision,
    shapes,
    values,
)

KINDS = {
    "signs and scale": formulas.SIGNS_AND_SCALE,
    "misrouted gradients": formulas.MISROUTED,
    "small gradients": precision.SMALL_GRADIENTS,
    "one wrong element": precision.ONE_ELEMENT,
    "lost precision": precision.LOST_PRECISION,
    "zeros and NaN": values.ZEROS,
    "ties": values.TIES,
    "bounds and thresholds": values.BOUNDS,
    "indices and masks": indices.INDICES,
    "overflow": magnitudes.OVERFLOW,
    "underflow and tiny values": magnitudes.UNDERFLOW,
    "broadcasting and ranks": shapes.BROADCASTING,
    "sizes 0 and 1": shapes.SMALL_SIZES,
    "blocks": shapes.BLOCKS,
    "strides": memory.STRIDES,
    "mutation": memory.MUTATION,
    "state between calls": memory.STATE,
    "complex": complex_numbers.CONJUGATES,
    "orders 2 and 3": orders.ORDERS,
}
