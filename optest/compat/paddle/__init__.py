"""Paddle's `op_test` module. `--paddle-compat` makes that name resolve to this one; docs/paddle-compat.md says how.

base        the class that files subclass, and its calls
operands    the arrays of a test
binding     how slots and attributes reach `python_api`
calls       what `check_output` and `check_grad` check; `flags` holds what they were asked for
session     one such call, turned into cases for the checks
forward     Paddle's own forward, tried once; `reference` makes it stand in for a reference
stored      judging by the values that a test stores
script      the call as source, for a failure's script; `functions` writes `python_api` out
"""

from optest.backends.paddle_backend.loading import paddle  # noqa: F401  Files reach Paddle through this module too.
from optest.compat.paddle.base import OpTest
from optest.compat.paddle.helpers import (
    OpTestTool,
    _set_use_system_allocator,  # noqa: F401
    check_out_dtype,
    convert_float_to_uint16,
    convert_uint16_to_float,
    copy_bits_from_float_to_uint16,
    get_device,
    get_device_class,
    get_device_place,
    get_devices,
    get_numeric_gradient,
    get_places,
    is_custom_device,
    paddle_static_guard,
    randomize_probability,
    skip_check_grad_ci,
    skip_check_inplace_ci,
)
from optest.compat.paddle.utils import dygraph_guard, static_guard

__all__ = [
    "OpTest",
    "OpTestTool",
    "check_out_dtype",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "copy_bits_from_float_to_uint16",
    "dygraph_guard",
    "get_device",
    "get_device_class",
    "get_device_place",
    "get_devices",
    "get_numeric_gradient",
    "get_places",
    "is_custom_device",
    "paddle_static_guard",
    "randomize_probability",
    "skip_check_grad_ci",
    "skip_check_inplace_ci",
    "static_guard",
]
