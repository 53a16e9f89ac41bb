"""Import this first, to run Liger's kernels in Triton's interpreter, which lacks two things that they use."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

_convert = interpreter._implicit_cvt


def _with_floats(argument):
    """A compiled kernel gets a Python float as a float32 scalar."""
    if isinstance(argument, float):
        return tl.tensor(interpreter.TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
    return _convert(argument)


def _tanh(x):
    return tl.tensor(interpreter.TensorHandle(np.tanh(x.handle.data), x.handle.dtype), x.type)


interpreter._implicit_cvt = _with_floats
libdevice.rsqrt = lambda x: tl.rsqrt(x)
libdevice.tanh = _tanh
