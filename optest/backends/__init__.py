"""Find backends by name: the built-in ones, and those that other packages register under `optest.backends`."""

from __future__ import annotations

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from optest.backends.base import Backend, Given, Outcome, Program, Request, Unknown, derivative
from optest.errors import BackendMissing, RouteNotTaken, Unsupported, UsageError, suggest

__all__ = ["Backend", "Outcome", "Program", "Request", "RouteNotTaken", "Unknown", "Unsupported", "derivative"]

_GROUP = "optest.backends"
_BUILT_IN = {"numpy": "Numpy", "paddle": "Paddle", "torch": "Torch", "jax": "Jax"}
_DISTRIBUTIONS = {"paddle": "paddlepaddle"}


@cache
def _registered() -> dict[str, EntryPoint]:
    built_in = {
        name: EntryPoint(name, f"optest.backends.{name}_backend:{prefix}Backend", _GROUP)
        for name, prefix in _BUILT_IN.items()
    }
    others = sorted(entry_points(group=_GROUP), key=lambda point: point.name)
    return built_in | {point.name: point for point in others if point.name not in built_in}


def names() -> tuple[str, ...]:
    return tuple(_registered())


def installed(name: str) -> bool:
    """Whether a backend's framework is there. A built-in one is not imported to find out."""
    if name in _BUILT_IN:
        return find_spec(name) is not None
    try:
        _backend_class(name)
    except BackendMissing:
        return False
    return True


@cache
def load(name: str, device: str = "cpu") -> Backend:
    return _backend_class(name)(device)


def for_run(name: str, device: str) -> Backend:
    """The built-in engine stays on the CPU, so that it can run beside a framework on any device."""
    return load(name, "cpu" if name == "numpy" else device)


def framework_of(value: object) -> str | None:
    """The built-in backend whose tensor this is. No framework is imported to find out."""
    kinds = {"torch": "Tensor", "paddle": "Tensor", "jax": "Array", "numpy": "ndarray"}
    return next(
        (name for name, kind in kinds.items() if isinstance(value, getattr(sys.modules.get(name), kind, ()))), None
    )


def given(tensor: object) -> Given:
    return _backend_class(framework_of(tensor) or "numpy").given(tensor)


def _backend_class(name: str) -> type[Backend]:
    if name not in _registered():
        raise UsageError(f"unknown backend {name!r}; {suggest(name, _registered())}")
    if name in _BUILT_IN and not installed(name):
        raise BackendMissing(f"{name} is not installed; install it with: pip install {_DISTRIBUTIONS.get(name, name)}")
    try:
        return _registered()[name].load()
    except ModuleNotFoundError as error:
        raise BackendMissing(
            f"the {name} backend needs {error.name}; install it with: pip install {error.name}"
        ) from None
