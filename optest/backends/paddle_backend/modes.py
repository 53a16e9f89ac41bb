"""Paddle's global state: set for one route, and put back afterwards."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from optest.backends.paddle_backend import private
from optest.backends.paddle_backend.loading import paddle
from optest.backends.state import python_state_kept

_FLAGS = {
    # These would turn composite rules on, or keep an op from its rule, whatever the route.
    "FLAGS_prim_all": False,
    "FLAGS_prim_forward": False,
    "FLAGS_prim_backward": False,
    "FLAGS_prim_forward_blacklist": "",
    "FLAGS_comp_skip_default_ops": False,
    # Without this no forward rule runs on unknown sizes.
    "FLAGS_prim_enable_dynamic": True,
    # Kernels run on the calling thread, so that a crash shows its Python stack.
    "FLAGS_enable_pir_in_executor_trace_run": True,
}


def _set_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Set those of the flags that this release has, and return the old values of those that changed."""
    table = private.flags()
    old = {name: table[name] for name, value in values.items() if name in table and table[name] != value}
    for name in old:
        table[name] = values[name]
    return old


def _is_not_paddles(record: logging.LogRecord) -> bool:
    """Paddle warns through the root logger, for instance of each input that gets no gradient."""
    return not record.pathname.startswith(os.path.dirname(paddle.__file__) + os.sep)


@contextmanager
def mode(place: Any, *, static: bool, blacklist: frozenset[str] = frozenset()) -> Iterator[None]:
    """Work on a device with every prim switch off and only this blacklist. The body may set the switches."""
    with ExitStack() as stack:
        stack.enter_context(private.quiet())
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"paddle\.")
        logging.root.addFilter(_is_not_paddles)
        stack.callback(logging.root.removeFilter, _is_not_paddles)
        stack.callback(_set_flags, _set_flags(_FLAGS))
        stack.callback(private.set_switches, private.switches())
        private.set_switches({"forward": False, "backward": False, "eager": False})
        stack.callback(private.set_blacklists, *private.blacklists())
        private.set_blacklists(frozenset(f"pd_op.{name}" for name in blacklist), blacklist)
        if not static and not paddle.in_dynamic_mode():
            stack.enter_context(private.eager_mode(place))
        stack.enter_context(private.on_place(place))
        # A caller's no_grad would make every gradient zero, in static programs too.
        stack.enter_context(paddle.set_grad_enabled(True))
        if static:
            stack.enter_context(private.static_mode())
        yield


@contextmanager
def without_call_stacks() -> Iterator[None]:
    """Paddle records the Python stack for each op it traces and never frees it: most of a trace's time and memory."""
    saved = getattr(sys, "tracebacklimit", None)
    sys.tracebacklimit = 1
    try:
        yield
    finally:
        if saved is None:
            del sys.tracebacklimit
        else:
            sys.tracebacklimit = saved


def set_eager(eager: bool) -> None:
    if eager and not paddle.in_dynamic_mode():
        paddle.disable_static()
    elif not eager and paddle.in_dynamic_mode():
        paddle.enable_static()


def _set_device(device: str) -> None:
    if paddle.get_device() != device:
        paddle.set_device(device)


def snapshot() -> Callable[[], None]:
    """A function that puts Paddle's modes, switches and flags back as they are now."""
    table = private.flags()
    flags = {name: table[name] for name in table.keys()}  # noqa: SIM118
    switches, blacklists, eager = private.switches(), private.blacklists(), paddle.in_dynamic_mode()
    grad_enabled, device, dtype = paddle.is_grad_enabled(), paddle.get_device(), paddle.get_default_dtype()

    def restore() -> None:
        _set_flags(flags)
        private.set_switches(switches)
        private.set_blacklists(*blacklists)
        set_eager(eager)
        paddle.set_grad_enabled(grad_enabled)
        _set_device(device)
        paddle.set_default_dtype(dtype)

    return restore


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Left to itself, Paddle uses TF32 on a GPU. Which switch it goes by depends on the release and the build."""
    before = {name: value for name, value in private.switches().items() if name.endswith("_tf32")}
    flags = _set_flags(dict.fromkeys(("FLAGS_cublas_allow_tf32", "FLAGS_cudnn_allow_tf32"), allowed))
    private.set_switches(dict.fromkeys(before, allowed))
    try:
        yield
    finally:
        private.set_switches(before)
        _set_flags(flags)


def _set_random_state(state: Any, place: Any) -> None:
    """Before Paddle 3.3, `set_rng_state` raises if it is given a device."""
    with private.on_place(place):
        paddle.set_rng_state(state)


@contextmanager
def state_kept(device: str) -> Iterator[None]:
    """Undo whatever the code under test does to the process."""
    with ExitStack() as stack:
        stack.enter_context(python_state_kept())
        for generator in {"cpu", device}:
            stack.callback(_set_random_state, paddle.get_rng_state(generator), private.find_place(generator))
        stack.callback(snapshot())
        stack.enter_context(tf32(False))
        stack.enter_context(private.autocast_set({}))
        yield
