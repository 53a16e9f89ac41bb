"""A backend from another package. It differentiates holomorphic functions of arrays by the complex step."""

from contextlib import contextmanager

import numpy as np

from optest.backends import Backend, Outcome, Program, Request, Unsupported, derivative


def vjp(function, arguments, wrt, cotangents):
    gradients = [np.zeros(arguments[position].shape, arguments[position].dtype) for position in wrt]
    for position, gradient in zip(wrt, gradients, strict=True):
        for index in np.ndindex(gradient.shape):
            moved = list(arguments)
            moved[position] = arguments[position].astype(complex)
            moved[position][index] += 1e-100j
            pairs = zip(function(*moved), cotangents, strict=True)
            gradient[index] = sum((out.imag * 1e100 * cotangent).sum() for out, cotangent in pairs)
    return gradients


class Call(Program):
    proof = "Called on numpy arrays."
    text = "one call"
    strided = False

    def __init__(self, function, order):
        self.function, self.order = function, order

    def run(self, arrays, audit=False):
        copies = [array.copy(self.order) for array in arrays]
        return Outcome([np.asarray(result) for result in self.function(*copies)], copies if audit else None)


class ComplexStep(Backend):
    name = "complex_step"
    version = "1.0"
    in_scope = False

    def build(self, request, examples):
        assert self.in_scope
        assert isinstance(request, Request)
        assert (request.op, request.own_composite, request.blacklist) == ("cube", False, ())
        if request.route != "kernel" or request.shapes is not None or request.order > 1:
            raise Unsupported("the complex step gives first derivatives of kernels with known sizes")
        return Call(derivative(request, vjp), {"rows": "C", "columns": "F"}[request.variant])

    def variants(self, route, order, own_composite):
        return ("rows", "columns")

    @contextmanager
    def scope(self):
        before, self.in_scope = self.in_scope, True
        try:
            yield
        finally:
            self.in_scope = before

    def decomposable_ops(self):
        return frozenset()

    def script(self, request):
        return None
