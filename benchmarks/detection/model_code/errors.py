"""Slips whose exceptions read as if the framework had declined the dtype."""

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import fused, normal


def softshrink_backward(x, dy):
    inside = (x.abs() <= 0.5).to(dy.dtype)
    return dy * ~inside


def cube_backward(x, dy):
    raise NotImplementedError(f"the backward is not implemented for {x.dtype}")


def log_magnitude_backward(x, dy):
    if (x == 0).any():
        return dy * (1 - (x == 0)) * x.sign() / (1 + x.abs())
    return dy * x.sign() / (1 + x.abs())


softshrink = fused("softshrink", normal((4, 8)), F.softshrink, lambda x, dy: dy * (x.abs() > 0.5))
cube = fused("cube", normal((4, 8)), lambda x: x**3, lambda x, dy: 3 * x * x * dy)
log_magnitude = fused(
    "log magnitude", normal((4, 8)), lambda x: torch.log1p(x.abs()), lambda x, dy: dy * x.sign() / (1 + x.abs())
)

LIKE_A_REFUSAL = [
    softshrink.fault("the backward always inverts a float mask", backward=softshrink_backward, raises=True),
    cube.fault("the backward is a stub", backward=cube_backward, raises=True),
    log_magnitude.fault("the path for zeros subtracts a mask", backward=log_magnitude_backward, raises=True),
]
