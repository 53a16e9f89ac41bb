"""How a run is carried out, and who is told of its progress."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from optest.results.records import Check, Record


class Observer:
    """Follows the checks of a run, so that a runner can keep their records and survive their crashes.

    A check is a series of steps that run the code under test. A probe's step gives a record. An aid is a step within
    it that only helps to judge or explain: a float64 run, a look at the other route, shrinking.
    """

    def declare(self, declared: Mapping[str, Sequence[Check]]) -> None:
        """Take what a hand-written method asks for beyond the kernel, with its checks, selected or not."""

    def begin_probe(self, check: Check, variant: str, probe: str) -> bool:
        """Return False to pass over a probe that an earlier attempt finished or died in."""
        return True

    def doing(self, what: str) -> None:
        """Say which of its calls a probe is about to make, for the record of a crash."""

    def begin_aid(self, name: str) -> bool:
        """Return False to do without an aid that an earlier attempt at this check died in. Aids may nest."""
        return True

    def end_aid(self) -> None:
        """The innermost aid that was allowed to begin is over."""

    def record(self, record: Record) -> None:
        """Take a finished record."""

    @contextmanager
    def aid(self, name: str) -> Iterator[bool]:
        """Surround an aid. Yields whether it may run."""
        allowed = self.begin_aid(name)
        try:
            yield allowed
        finally:
            if allowed:
                self.end_aid()


@dataclass(frozen=True)
class Options:
    seed: int = 0
    device: str = "cpu"
    # The backends and dtypes to run; empty means all that the case declares. A backend named here must be installed.
    backends: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    # The routes to run, whether a case declares them or not; empty means those that it declares.
    routes: tuple[str, ...] = ()
    # The probes to run, "base" among them; empty means all that the case asks for.
    probes: tuple[str, ...] = ()
    # Run the probes too that are off by default.
    all_probes: bool = False
    shrink: bool = True
    # Plant faults in the results on the declared inputs, and record how many are seen.
    strength: bool = False
    # None leaves these to `[tool.optest]`.
    max_elements: int | None = None
    known_faults: tuple[Path, ...] | None = None
    # Give tests in Paddle's style second-order and dynamic-shape checks too.
    paddle_extra: bool = False
    # The folder of the scripts, for the data that one cannot hold as source.
    scripts: Path | None = None
    # Further options that a command needs to run a check again.
    rerun_options: tuple[str, ...] = ()
    observer: Observer = field(default_factory=Observer)

    def selects(self, check: Check) -> bool:
        choices = (check.backend, self.backends), (check.dtype, self.dtypes), (check.route, self.routes)
        return all(not chosen or value in chosen for value, chosen in choices)


def is_accelerator(device: str) -> bool:
    return device.partition(":")[0] != "cpu"
