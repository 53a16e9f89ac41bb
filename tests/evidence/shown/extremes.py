"""What the evidence on extreme values shares."""

import numpy as np

# In float32, the square of the first overflows, and so does twice the second.
ROOT, HUGE = 2.0**65, 1.5 * 2.0**127


def single(on, function, *inputs, **options):
    """The first result in float32."""
    return on(function, *inputs, dtype="float32", **options)[0]


def scaled_products(on, product):
    """The first elements of -1.5 x y at several sizes, since BLAS chooses its kernel by size and by processor."""
    found = []
    for rows, terms, columns in (3, 4, 131), (1, 4, 131), (300, 300, 300):
        x, y = np.zeros((rows, terms), "float32"), np.full((terms, columns), 0.25, "float32")
        x[:, 0] = HUGE
        found.append(single(on, product, x, y)[0, 0])
    return found, [-0.375 * HUGE] * 3
