"""Import this first, to run kernels in Triton's interpreter, and to mend where that differs from the compiler."""

import ast
import os
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import autotuner, interpreter

_convert, _binary_op = interpreter._implicit_cvt, interpreter.InterpreterBuilder.binary_op


def untimed():
    """Without optest, an autotuner would ask a GPU to time its configs. In this context it takes the first."""
    return mock.patch.object(autotuner.Autotuner, "_bench", return_value=[1.0] * 3)


def _with_floats(argument):
    """A compiled kernel gets a Python float as a float32 scalar."""
    if isinstance(argument, float):
        return tl.tensor(interpreter.TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
    return _convert(argument)


def _with_bools(builder, *arguments):
    """The interpreter gives a comparison the type of its operands, and so a scalar one cannot join a mask."""
    result = _binary_op(builder, *arguments)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _with_tensor_counter(transformer, loop):
    """The counter of a compiled `range` is a tensor. The interpreter makes one of whatever is assigned."""
    if isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) in ("range", "tl.range"):
        loop.body.insert(0, ast.Assign([ast.Name(loop.target.id, ast.Store())], ast.Name(loop.target.id, ast.Load())))
    return transformer.generic_visit(loop)


def _tanh(x):
    return tl.tensor(interpreter.TensorHandle(np.tanh(x.handle.data), x.handle.dtype), x.type)


interpreter._implicit_cvt = _with_floats
interpreter.InterpreterBuilder.binary_op = _with_bools
interpreter.ASTTransformer.visit_For = _with_tensor_counter
libdevice.rsqrt = lambda x: tl.rsqrt(x)
libdevice.tanh = _tanh
