"""What files import from `utils`, where they have no such module beside them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from optest.backends.paddle_backend.loading import paddle
from optest.backends.paddle_backend.modes import set_eager


@contextmanager
def _guard(eager: bool) -> Iterator[None]:
    before = paddle.in_dynamic_mode()
    set_eager(eager)
    try:
        yield
    finally:
        set_eager(before)


@contextmanager
def static_guard() -> Iterator[None]:
    with _guard(eager=False):
        yield


@contextmanager
def dygraph_guard() -> Iterator[None]:
    with _guard(eager=True):
        yield
