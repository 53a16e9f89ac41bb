"""The engine without OpTest, and the numpy backend's account of what it ran."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from optest import prim
from optest.backends.base import Request
from optest.backends.numpy_backend import NumpyBackend
from optest.errors import Unsupported, UsageError

SLOPE = prim.grad(lambda x: prim.pow(x, 3).sum())


def test_grad_nests_and_keeps_its_levels_apart():
    assert prim.grad(prim.grad(prim.grad(lambda x: x**4)))(2.0) == 48
    assert prim.grad(lambda x: x * prim.grad(lambda y: x + y)(x))(3.0) == 1
    assert prim.grad(lambda x, y, power: x * y**power, (0, 1))(2.0, 3.0, power=2) == (9, 12)


def test_vjp_takes_lists_integers_and_several_results():
    out, pull = prim.vjp(lambda parts, count: (parts[0] * count, parts[0] > 0), [np.ones(2), np.ones(1)], np.array(3))
    assert_array_equal(out[0], [3, 3])
    (first, second), count = pull((np.array([1.0, 2]), None))
    assert (first.tolist(), second.tolist(), count) == ([3, 6], [0], None)


def test_complex_gradients_are_conjugated():
    assert prim.vjp(lambda x: x * x, 1 + 2j)[1](1j)[0] == 1j * np.conj(2 + 4j)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prim.grad(lambda x: x)(np.ones(2)), "one real 0-d tensor"),
        (lambda: prim.grad(lambda x: x * 1.5)(2), "only floating tensors"),
        (lambda: prim.vjp(lambda x: x, np.ones(2))[1](np.ones(3)), r"cotangent has shape \(3,\)"),
        (lambda: prim.trace(SLOPE, (2,))(np.ones(3)), r"traced for float64 of shape \(2,\)"),
        (lambda: prim.trace(SLOPE, (2,))(np.ones(2, np.float32)), "argument 0 is float32"),
        (lambda: prim.trace(prim.dot, ("n",), ("n",))(np.ones(2), np.ones(3)), "'n': 2"),
        (lambda: prim.trace(SLOPE, (-1,)), "integers from 0, None, or names"),
        (lambda: prim.Op(None), "needs a name"),
    ],
)
def test_wrong_calls_are_explained(call, message):
    with pytest.raises(prim.OpError, match=message):
        call()


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(AttributeError, match="did you mean 'p_norm'"):
        prim.pnorm  # noqa: B018


def test_decomposition_leaves_only_primitives():
    def loss(x, index):
        moved = prim.put_along_axis(x, index, prim.take_along_axis(x, index, 1), 1, "mul")
        return prim.p_norm(prim.dot(moved, prim.pow(x, 2)), 3) + prim.gather_nd(x, index).sum()

    program = prim.trace(prim.grad(loss), (None, None), prim.Spec((None, 2), "int64"))
    decomposed, kept = program.decompose(), program.decompose(["dot_grad"])
    assert "kernel p_norm_grad(" in str(program)
    assert set(decomposed.ops) <= set(prim.PRIMITIVES) and not decomposed.kernels
    assert kept.kernels == (prim.dot.grad,)
    arguments = np.arange(1.0, 7).reshape(2, 3), np.array([[0, 0], [1, 2]])
    assert_allclose(decomposed(*arguments), program(*arguments))


def test_a_program_prints_without_dead_or_repeated_work():
    def function(x):
        x - 1
        return x * x + x * x * (prim.full((), 2.0) + 1)

    assert str(prim.trace(function, ("rows", 3))).splitlines() == [
        "program(x: float64[rows, 3]):",
        "  %0: float64[rows, 3] = multiply(x, x)",
        "  %1: float64[rows, 3] = multiply(%0, 3.0)",
        "  %2: float64[rows, 3] = add(%0, %1)",
        "  return %2",
    ]


def test_modes_end_with_their_block_and_stay_in_their_thread():
    def kernels():
        return [op.name for op in prim.trace(SLOPE, (2,)).kernels]

    elsewhere = []
    with pytest.raises(KeyError), prim.composite_mode():
        with prim.blacklist("pow_grad"):
            assert kernels() == ["pow_grad"]
        assert kernels() == []
        thread = threading.Thread(target=lambda: elsewhere.extend(kernels()))
        thread.start()
        thread.join()
        raise KeyError
    assert kernels() == elsewhere == ["pow_grad"]


def test_sizes_compare_only_where_the_answer_is_certain():
    def function(x, y, z):
        rows = x.shape[0]
        assert rows == y.shape[0] and rows + 1 == 1 + rows and rows != -1 and rows >= 0
        with pytest.raises(prim.UnknownSizeError, match="rows == z"):
            assert rows == z.shape[0]
        return prim.where(prim.equal(rows, z.shape[0]), 1, 2)

    program = prim.trace(function, ("n",), ("n",), (None,))
    assert [program(np.ones(2), np.ones(2), np.ones(size)) for size in (2, 3)] == [1, 2]


def test_a_blacklisted_gradient_stays_a_kernel_below_its_composite_double_gradient(build):
    options = {"function": lambda x: prim.pow(x, 2.7), "inputs": [np.ones(2)], "route": "composite"}
    with pytest.raises(Unsupported, match="pow has no composite rule"):
        build(order=0, **options)
    with pytest.raises(Unsupported, match="pow_grad is on the blacklist"):
        build(order=1, blacklist=("pow_grad",), **options)
    assert "pow_double_grad ran its composite" in build(order=2, blacklist=("pow_grad",), **options)[0].proof
    assert "from the composite of pow_double_grad" in build(order=3, blacklist=("pow_grad",), **options)[0].proof
    assert "kernel pow_double_grad" in build(options["function"], [np.ones(2)], 2)[0].text


def test_the_op_that_the_case_names_decides_the_composite_route(build):
    def function(x):
        return prim.p_norm(prim.pow(x, 2))

    assert "p_norm ran its composite" in build(function, [np.ones(2)], 0, "composite", op="p_norm")[0].proof
    with pytest.raises(Unsupported, match="pow has no composite rule"):
        build(function, [np.ones(2)], 0, "composite", op="pow")


def test_a_plain_numpy_function_has_a_forward_and_nothing_else(build):
    def function(x):
        return np.cbrt(x), np.array(type(x) is np.ndarray)

    program, arguments = build(function, [np.full(2, 8.0)], unknown=True)
    assert [result.tolist() for result in program.run(arguments).results] == [[2, 2], True]
    with pytest.raises(prim.TraceError, match=r"(?s)numpy.cbrt needs .* np.cbrt\(x\).*kernel of a prim.Op"):
        build(function, arguments, 1)
    with pytest.raises(Unsupported, match="nothing to decompose"):
        build(function, arguments, 0, "composite")


def test_the_backend_lists_only_built_in_ops():
    prim.Op("mine").composite(lambda x: x)
    names = NumpyBackend().decomposable_ops()
    assert {"p_norm", "dot", "gather_nd"} <= names and "mine" not in names
    with pytest.raises(UsageError, match="only on 'cpu'"):
        NumpyBackend("cuda")


def test_the_forward_script_stands_alone():
    namespace = {}
    exec(NumpyBackend().script(Request("exp", np.exp, 1, (0,), (0,))), namespace)
    assert namespace["evaluate"](lambda x: (x + 1,), [np.ones(())]) == [2]
    assert NumpyBackend().script(Request("exp", np.exp, 1, (0,), (0,), order=1)) is None
