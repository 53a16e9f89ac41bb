"""Whether a run passes: its results, its known faults, and the gates on its coverage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from optest.errors import UsageError, suggest
from optest.report import coverage, declared, failures
from optest.report.text import counted, one_line, some, visible
from optest.results import known
from optest.results.file import BAD, Run
from optest.results.records import ROUTES

if TYPE_CHECKING:
    from optest.results.config import Config

_JUDGED = ("passed", "failed", "known", "crashed")
_WORDS: dict[str, tuple[str, Any]] = {
    **{route: ("route", route) for route in ROUTES},
    **{word: ("order", order) for order, word in enumerate(("forward", "grad", "grad2", "grad3"))},
    "dynamic": ("dynamic", True),
    "static": ("dynamic", False),
}


@dataclass(frozen=True)
class Requirement:
    """A kind of cell of which every op must have one that passed."""

    text: str
    values: tuple[tuple[str, Any], ...]

    @staticmethod
    def parse(text: str) -> Requirement:
        values: dict[str, Any] = {}
        for word in text.replace(",", " ").split():
            try:
                key, value = _condition(word)
            except UsageError as error:
                raise UsageError(f"requirement {text!r}: {error}") from None
            if values.setdefault(key, value) != value:
                raise UsageError(f"requirement {text!r} names more than one {key}; give a requirement for each")
        if not values:
            raise UsageError("a requirement is empty; write it like 'float64,grad' or 'composite,grad'")
        return Requirement(text, tuple(values.items()))

    def unmet(self, cells: dict[coverage.Cell, bool]) -> str:
        """Why the requirement is not met; empty if it is."""
        values = dict(self.values)
        pattern, backend = values.pop("op", "*"), values.get("backend")
        ops = {cell.op for cell in cells if fnmatchcase(cell.op, pattern) and backend in (None, cell.backend)}
        if not ops:
            return "no case tests such an op"
        for cell, covered in cells.items():
            # Forward mode has orders too, but a tangent is not the gradient that `grad` asks for.
            if cell.route == "jvp" and "order" in values and "route" not in values:
                continue
            if covered and all(getattr(cell, key) == value for key, value in values.items()):
                ops.discard(cell.op)
        return f"it is missing for {_some(sorted(ops))}" if ops else ""


def _condition(word: str) -> tuple[str, Any]:
    key, named, value = word.partition("=")
    if named and key in ("op", "backend"):
        return key, value
    if named and key == "order" and value.isdecimal():
        return key, int(value)
    if named and key == "dynamic" and value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    if named and key not in ("dtype", "route"):
        raise UsageError(f"cannot read {word!r}; the keys are op, backend, dtype, route, order and dynamic")
    word = value if named else word
    if word in _WORDS:
        return _WORDS[word]
    from optest import backends, dtypes  # They need numpy, which reports otherwise do not.

    if word in backends.names():
        return "backend", word
    try:
        return "dtype", dtypes.canonical(word)
    except UsageError:
        raise UsageError(f"unknown word {word!r}; {suggest(word, [*_WORDS, *dtypes.ALL, *backends.names()])}") from None


@dataclass(frozen=True)
class Gates:
    fail_under: float | None = None
    ignore_gaps: bool = False
    require: tuple[Requirement, ...] = ()
    # They come from the project's settings, which speak of a whole run and not of a few selected checks.
    standing: bool = False
    show_gaps: bool = False

    @staticmethod
    def of(
        fail_under: float | None,
        ignore_gaps: bool,
        require: Sequence[str] | None,
        stored: Config,
        show_gaps: bool = False,
    ) -> Gates:
        """Options take the place of the project's settings."""
        return Gates(
            stored.fail_under if fail_under is None else fail_under,
            ignore_gaps or stored.ignore_gaps,
            tuple(map(Requirement.parse, require or stored.require)),
            standing=fail_under is None and not require,
            show_gaps=show_gaps,
        )


@dataclass(frozen=True)
class Exit:
    """An exit status, a sentence for each reason for it that the counts of checks do not give, and figures to show."""

    status: int
    lines: tuple[str, ...]
    shows_coverage: bool = False
    shows_gaps: bool = False
    # Those of the lines that fail the run as a whole, where no check, test or known fault shows it.
    unmet: tuple[str, ...] = ()

    def failing_for(self, reason: str) -> Exit:
        return replace(self, status=self.status or 1, lines=(*self.lines, reason), unmet=(*self.unmet, reason))

    @property
    def word(self) -> str:
        return "FAILED" if self.status else "OK"


def judge(run: Run, gates: Gates, must_judge: bool = True) -> Exit:
    findings = list(_result_findings(run))
    one_shard = run.shard is not None and run.shard[1] > 1
    overall = [(1, text) for text in declared.unmet(run)]
    if must_judge and not findings and not any(record.status in _JUDGED for record in run.records):
        overall.append(_nothing_judged(run, one_shard))
    findings += [
        (1, f"The known fault {name!r} no longer fails: remove its entry, or narrow its version range.")
        for name in known.stale(run)
    ]
    gated = False
    if gates.fail_under is not None or gates.require:
        selective = (
            run.probes or not all(run.plan.values()) or any(t.status == "deselected" for t in run.tests.values())
        )
        if one_shard:
            overall.append((0, "Coverage gates are left to `optest combine`, since this is one shard."))
        elif gates.standing and selective:
            overall.append((0, "The project's coverage gates are not applied, since only some checks were selected."))
        else:
            overall += [(1, text) for text in _gate_findings(run, gates)]
            gated = gates.fail_under is not None
    findings += overall
    return Exit(
        status=max((status for status, _ in findings), default=0),
        lines=tuple(text for _, text in findings if text),
        shows_coverage=gated,
        shows_gaps=bool(run.suites) or gates.show_gaps or (gated and not gates.ignore_gaps),
        unmet=tuple(text for status, text in overall if status),
    )


def _result_findings(run: Run) -> Iterator[tuple[int, str]]:
    if run.broken:
        yield 2, f"Broken: {_some(sorted({broken.case for broken in run.broken}))}."
    if run.incomplete:
        yield 1, f"The results are incomplete: {visible(one_line(run.incomplete, 1000))}."
    if any(record.status in BAD for record in run.records):
        yield 1, ""  # The counts of checks say it.
    tests = Counter(test.status for test in failures.of_tests(run))
    for status, verb in zip(BAD, ("failed", "crashed", "did not run"), strict=True):
        if tests[status]:
            yield 1, f"{counted(tests[status], 'hand-written test')} {verb}."


def _nothing_judged(run: Run, one_shard: bool) -> tuple[int, str]:
    ran = run.records or any(test.status != "deselected" for test in run.tests.values())
    if one_shard and (run.elsewhere or any(test.status == "deselected" for test in run.tests.values())):
        return 0, "Nothing was judged in this shard; `optest combine` judges the whole run."
    if not run.plan and not run.tests and not run.records:
        return 2, "Nothing was judged: no case was found. In a folder, only test_*.py and *_test.py are read."
    if not ran:
        return 2, "Nothing was judged: the selection matches no check."
    reasons = Counter(f"{record.status}: {record.message}" for record in run.records)
    why = visible(one_line(reasons.most_common(1)[0][0], 300)) if reasons else "no test made a check"
    return 1, f"Nothing was judged ({why})."


def _gate_findings(run: Run, gates: Gates) -> Iterator[str]:
    measured = coverage.measure(run)
    total = measured.total
    share = total.declared if gates.ignore_gaps else total.overall
    if gates.fail_under is not None and not coverage.reaches(share, gates.fail_under):
        text = f"Coverage is {coverage.percent(share)}, under the required {gates.fail_under:g}%."
        if total.gaps and not gates.ignore_gaps:
            declared = coverage.percent(total.declared)
            text += f" It counts {counted(total.gaps, 'op')} with no case; with --ignore-gaps it is {declared}."
        yield text
    cells = measured.cells() if gates.require else {}
    for requirement in gates.require:
        if why := requirement.unmet(cells):
            yield f"A passed cell {requirement.text!r} is required, but {why}."


def _some(names: Sequence[str]) -> str:
    return visible(some(names, 20))
