import numpy as np

from optest import prim


def square(slope=lambda x: 2, factor=1, strict=False):
    op = prim.Op("square")

    @op.kernel
    def _(x):
        if strict and np.ndim(x) > 3:
            raise ValueError("the rank is above 3")
        return factor * x * x

    @op.grad.kernel
    def _(x, out, out_grad):
        return {"x": slope(x) * x * out_grad}

    return op
