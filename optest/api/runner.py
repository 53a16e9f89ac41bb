"""What runs the tests of this process. A test takes no options as arguments, so the front ends look them up here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from optest.results.options import Options

if TYPE_CHECKING:
    from optest.engine import Cache
    from optest.samples.case import Case


@dataclass
class Call:
    """A call that makes checks, and the error of optest's that ended it."""

    running: bool = True
    error: BaseException | None = None


@dataclass
class Runner:
    options: Options = field(default_factory=Options)
    # The running test, if it belongs to no case: its file, and its id within that.
    path: str = ""
    test: str = ""
    # The running test's calls that make checks. None where nobody will look at them.
    calls: list[Call] | None = None
    _cache: Cache | None = None

    def cache(self, case: Case) -> Cache:
        """The tests of one case follow each other, so only the latest is kept."""
        from optest.engine import Cache

        if self._cache is None or self._cache.case is not case:
            if self._cache:
                self._cache.clear()
            self._cache = Cache(case, self.options)
        return self._cache


# Under unittest, in a script, and wherever else no plugin has spoken.
_runners = [Runner()]


def active() -> Runner:
    return _runners[-1]


def for_cases() -> Runner:
    """A test that belongs to no case may run cases for its own ends, which are no part of the results."""
    return _runners[0] if active().test else active()


@contextmanager
def running(runner: Runner) -> Iterator[None]:
    _runners.append(runner)
    try:
        yield
    finally:
        _runners.pop()
