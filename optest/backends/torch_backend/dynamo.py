"""The private names of Dynamo and Inductor that the backend uses."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

import torch

from optest.backends.framework import first_line, private_lookup
from optest.backends.state import replaced

_api = private_lookup(f"PyTorch {torch.__version__}", tested="2.13")
_ERRORS = {
    "specialised": [("torch.fx.experimental.symbolic_shapes", "ConstraintViolationError")],
    "limit": [("torch._dynamo.exc", "FailOnRecompileLimitHit")],
    "uncaptured": [("torch._dynamo.exc", "Unsupported"), ("torch._dynamo.exc", "UserError")],
}
# More than the layouts and modes that one program meets.
_MOST_COMPILATIONS = 64


def errors(kind: str) -> tuple[type[Exception], ...]:
    return tuple(_api(*name) for name in _ERRORS[kind])


def missing_compiler() -> str:
    try:
        _api("torch._inductor.cpp_builder", "get_cpp_compiler")()
    except RuntimeError as error:
        return first_line(error)
    return ""


def inductor(graph: Any, examples: Sequence[Any]) -> Callable[..., Any]:
    # Inductor's own random numbers are not those of the reference, and its pool of compilers outlives a check.
    settings = {"fallback_random": True, "compile_threads": 1}
    return _api("torch._inductor.compile_fx", "compile_fx")(graph, examples, config_patches=settings)


@contextmanager
def strict() -> Iterator[None]:
    """Raise where Dynamo would fall back to eager, and leave it to the error to say why."""
    config, disabled = _api("torch._dynamo", "config"), logging.root.manager.disable
    # The older names are aliases of the newer ones.
    failing = next(x for x in ("fail_on_recompile_limit_hit", "fail_on_cache_limit_hit") if hasattr(config, x))
    limit = max(config.cache_size_limit, _MOST_COMPILATIONS)
    logging.disable(logging.ERROR)
    try:
        with config.patch({"cache_size_limit": limit, failing: True, "suppress_errors": False}):
            yield
    finally:
        logging.disable(disabled)


def mark_unknown(tensor: Any, axis: int) -> None:
    _api("torch._dynamo", "mark_dynamic")(tensor, axis)


def graphs_captured() -> int:
    return _api("torch._dynamo.utils", "counters")["stats"]["unique_graphs"]


def forget() -> None:
    _api("torch._dynamo", "reset_code_caches")()


def entries_noted(note: Callable[[], None]) -> AbstractContextManager[object]:
    """Call `note` just before each function that is under `torch.compile` starts."""

    def noting(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def callback_from_stance(callback: Any) -> Any:
            if callback:
                note()
            return original(callback)

        return callback_from_stance

    _api("torch._dynamo.eval_frame", "_callback_from_stance")
    return replaced(import_module("torch._dynamo.eval_frame"), "_callback_from_stance", noting)
