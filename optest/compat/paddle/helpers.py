"""The functions that files import from `op_test`. Their names and parameters are Paddle's."""

from __future__ import annotations

import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from optest import backends, dtypes
from optest.api import runner
from optest.backends.paddle_backend import private, tensors
from optest.backends.paddle_backend.loading import paddle
from optest.compat.paddle import operands
from optest.compat.paddle.utils import static_guard

Class = TypeVar("Class")


def convert_float_to_uint16(float_list: Any, data_format: str = "NCHW") -> np.ndarray:
    """The bits of bfloat16, by truncation. The layout changes nothing, since each element is converted alone."""
    return np.asarray(np.asarray(float_list, np.float32, order="C").view(np.uint32) >> 16, np.uint16)


def convert_uint16_to_float(in_list: Any) -> np.ndarray:
    return np.asarray(np.asarray(in_list).astype(np.uint32) << 16).view(np.float32)


def copy_bits_from_float_to_uint16(f: float) -> int:
    return int(convert_float_to_uint16(f))


def randomize_probability(batch_size: int, class_num: int, dtype: Any = "float32") -> np.ndarray:
    weights = np.random.uniform(0.1, 1.0, (batch_size, class_num)).astype(dtype)
    return weights / weights.sum(axis=1, keepdims=True)


def _marking(attribute: str, reason: object) -> Callable[[Class], Class]:
    if not isinstance(reason, str):
        raise AssertionError("give the reason for leaving the check out, as text")

    def mark(cls: Class) -> Class:
        setattr(cls, attribute, True)
        return cls

    return mark


def skip_check_grad_ci(reason: str | None = None) -> Callable[[Class], Class]:
    return _marking("no_need_check_grad", reason)


def skip_check_inplace_ci(reason: str | None = None) -> Callable[[Class], Class]:
    return _marking("no_need_check_inplace", reason)


@contextmanager
def paddle_static_guard() -> Iterator[None]:
    """Unlike `static_guard`, this always ends in eager mode, and files rely on that."""
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static()


def _set_use_system_allocator(value: bool | None = None) -> bool:
    flags, name = private.flags(), "FLAGS_use_system_allocator"
    before = flags[name]
    if value is not None:
        flags[name] = value
    return before


def get_device(with_device_id: bool = False) -> str:
    """The device of this run, which `--device` chooses."""
    device = backends.load("paddle", runner.for_cases().options.device).device
    return device if with_device_id else device.partition(":")[0]


def get_devices() -> list[str]:
    return [get_device()]


def get_device_place(device_id: int | None = None) -> Any:
    if get_device() == "cpu":
        return paddle.CPUPlace()
    return private.find_place(get_device(True) if device_id is None else f"{get_device()}:{device_id}")


def get_places() -> list[Any]:
    return [get_device_place()]


def get_device_class() -> type:
    return type(get_device_place())


def is_custom_device() -> bool:
    return get_device() not in ("cpu", "gpu", "xpu")


class OpTestTool:
    @classmethod
    def skip_if(cls, condition: object, reason: str) -> Callable[[Class], Class]:
        return unittest.skipIf(condition, reason)  # type: ignore[return-value]

    @classmethod
    def skip_if_not_cpu(cls) -> Callable[[Class], Class]:
        return cls.skip_if(paddle.get_device() != "cpu", "the test needs a CPU")

    @classmethod
    def skip_if_not_cpu_bf16(cls) -> Callable[[Class], Class]:
        able = paddle.get_device() == "cpu" and private.need("base.core.supports_bfloat16")()
        return cls.skip_if(not able, "the test needs a CPU with bfloat16")


def check_out_dtype(
    api_fn: Callable[..., Any],
    in_specs: Sequence[Sequence[Any]],
    expect_dtypes: Sequence[str],
    target_index: int = 0,
    **configs: Any,
) -> None:
    """Each spec is `(shape,)` or `(shape, dtype)`. The target takes each expected dtype, and so must the result."""
    if any(len(spec) not in (1, 2) for spec in in_specs):
        raise ValueError(f"each of in_specs must be (shape,) or (shape, dtype), not {in_specs!r}")
    for expected in expect_dtypes:
        with static_guard(), paddle.static.program_guard(paddle.static.Program()):
            inputs = [
                paddle.static.data(f"data_{at}", spec[0], (*spec, expected if at == target_index else "float32")[1])
                for at, spec in enumerate(in_specs)
            ]
            found = private.need("base.data_feeder.convert_dtype")(api_fn(*inputs, **configs).dtype)
        if found != expected:
            raise ValueError(f"{getattr(api_fn, '__name__', api_fn)} gave {found} for an input of {expected}")


def get_numeric_gradient(
    place: Any,
    scope: Any,
    op: Any,
    inputs: Mapping[str, Any],
    input_to_check: str,
    output_names: Sequence[str],
    delta: float = 0.005,
    in_place: bool = False,
) -> np.ndarray:
    """Central differences of the mean of a legacy operator's outputs. Files use them as `user_defined_grads`."""
    arrays = operands.read(inputs, "inputs").arrays

    def loss(value: np.ndarray) -> complex:
        for name, array in {**arrays, input_to_check: value}.items():
            scope.var(name).get_tensor().set(tensors.encode(array), place)
        op.run(scope, place)
        outputs = (tensors.decode(np.array(scope.find_var(name).get_tensor())) for name in output_names)
        return complex(np.mean([dtypes.widen(output).mean() for output in outputs]))

    given = arrays[input_to_check]
    wide = dtypes.widen(given)
    gradient = np.zeros_like(wide)
    for index in np.ndindex(given.shape):
        for direction in (1, 1j) if given.dtype.kind == "c" else (1,):
            above, below = given.copy(), given.copy()
            above[index], below[index] = wide[index] + delta * direction, wide[index] - delta * direction
            width = abs(dtypes.widen(above)[index] - dtypes.widen(below)[index])
            gradient[index] += direction * (loss(above) - loss(below)).real / width
    return gradient.astype(np.float32 if dtypes.name_of(given) == "bfloat16" else given.dtype)
