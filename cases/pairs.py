"""The inputs that the elementwise ops of two tensors share."""

from optest import Float

from .common import Case, Variant


class Pair(Case, abstract=True):
    """Two inputs of one shape."""

    inputs = {"x": Float((3, 5)), "y": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None), "y": (None, None)}]


class Broadcast(Variant):
    """Each input is stretched, y by a missing axis too. An unknown size turns out to be 1."""

    inputs = {"x": Float((2, 1, 5)), "y": Float((3, 1))}
    dynamic_shapes = [{"x": (None, 1, None), "y": (None, None)}]
