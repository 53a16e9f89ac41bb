"""The public names, used outside any case."""

import unittest

import numpy as np

import optest
from optest import backends, prim


class TestLibrary(unittest.TestCase):
    def test_errors(self):
        assert issubclass(optest.CaseError, optest.OptestError)
        for error in (prim.OpError, prim.RuleError, prim.TraceError, backends.Unsupported, backends.RouteNotTaken):
            assert issubclass(error, Exception)
        with self.assertRaises(prim.UnknownSizeError):
            prim.trace(lambda x: int(x.shape[0]), (None,))

        class Incomplete(optest.OpTest):
            op_type = "nothing"

        with self.assertRaises(optest.CaseError):
            Incomplete("test_declaration").test_declaration()

    def test_derivatives(self):
        assert prim.grad(prim.grad(lambda x: prim.pow(x, 3)))(2.0) == 12
        out, pull = prim.vjp(prim.dot, np.array([1.0, 2.0]), np.array([3.0, 4.0]))
        assert (out, pull(1.0)[0].tolist()) == (11, [3, 4])

    def test_tracing(self):
        def norm(x):
            assert isinstance(x, prim.Tensor)
            return prim.p_norm(x).sum()

        program = prim.trace(prim.grad(norm), prim.Spec((None, 2), "float64")).decompose()
        assert isinstance(program, prim.Program)
        assert set(program.ops) <= set(prim.PRIMITIVES)
        np.testing.assert_allclose(program(np.array([[3.0, 4.0]])), [[0.6, 0.8]])
        with prim.composite_mode(), prim.blacklist("pow_grad"):
            assert prim.trace(prim.grad(lambda x: prim.pow(x, 3)), ()).ops == ("pow_grad",)

    def test_a_backend_called_directly(self):
        shapes = ((backends.Unknown("rows"),),)
        request = backends.Request("square", lambda x: (x * x,), 1, (0,), (0,), order=1, shapes=shapes)
        program = backends.load("numpy").build(request, [np.ones(2), np.ones(2)])
        assert program.run([np.array([1.0, 2.0, 3.0]), np.ones(3)]).results[0].tolist() == [2, 4, 6]
