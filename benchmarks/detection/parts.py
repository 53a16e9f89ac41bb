"""The parts of the benchmark behind one interface. The frameworks take seconds to import, and so come late."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from optest.results.records import Record
from optest.samples.case import FURTHER_ROUTES


@dataclass(frozen=True)
class Part:
    faults: Mapping[str, Sequence[Any]]
    correct: Mapping[str, Sequence[Any]]
    # Takes a kernel, a seed, whether to run the probes, and whether the first failure is enough.
    check: Callable[[Any, int, bool, bool], list[Record]]
    package: str

    @property
    def peers(self) -> Any:
        return import_module(f"{self.package}.peers")

    def failure(self, wrong: Any, seed: int, probes: bool = True) -> Record | None:
        return next((record for record in self.check(wrong, seed, probes, True) if record.status == "failed"), None)

    def alarm(self, correct: Any, seed: int) -> Record | None:
        return next(filter(is_alarm, self.check(correct, seed, True, True)), None)


def is_alarm(record: Record) -> bool:
    """Correct code must fail nowhere, and pass on the given inputs. A framework may lack a further route."""
    is_lacking = record.status == "unsupported" and record.route in FURTHER_ROUTES
    return record.status == "failed" or (record.probe == "base" and record.status != "passed" and not is_lacking)


def kernels() -> Part:
    from benchmarks.detection.correct import CORRECT
    from benchmarks.detection.faults import KINDS
    from benchmarks.detection.through_optest import check

    def run(kernel: Any, seed: int, probes: bool, until_failure: bool) -> list[Record]:
        return check(kernel, seed, until_failure=until_failure, probes=() if probes else ["base"])

    return Part(KINDS, CORRECT, run, "benchmarks.detection")


def model_code() -> Part:
    from benchmarks.detection.model_code.kinds import CORRECT, KINDS
    from benchmarks.detection.model_code.through_optest import check

    return Part(KINDS, CORRECT, lambda op, seed, probes, _: check(op, seed, probes), "benchmarks.detection.model_code")


def routes() -> Part:
    from benchmarks.detection.routes.kinds import CORRECT, KINDS
    from benchmarks.detection.routes.op import check

    return Part(KINDS, CORRECT, lambda op, seed, probes, _: check(op, seed, probes), "benchmarks.detection.routes")


PARTS = {"kernels": kernels, "model-code": model_code, "routes": routes}
