"""index.html: one file that needs no network."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import resources

import jinja2
from markupsafe import Markup

from optest.report import payload, text
from optest.report.coverage import percent
from optest.report.digest import Digest, declared_detail, gaps_detail, listed, scope_notes, version_of
from optest.results.file import BAD

# In the order in which they use each other's names.
_SCRIPTS = ("common.js", "detail.js", "matrix.js")
# Each state has a shape of its own, so that none depends on colour.
_STATES = {
    "passed": ("✓", "It ran, and was right."),
    "crashed": ("!", "The process died or timed out."),
    "failed": ("✕", "A wrong result, an error or a silent fallback."),
    "not_run": ("∅", "It was selected, but has no result."),
    "known": ("K", "It fails as a recorded fault says it will."),
    "inconclusive": ("?", "The truth could not be found precisely enough to judge."),
    "deselected": ("○", "It is declared, but was not selected for this run."),
    "skipped": ("»", "The framework is missing, or it was turned off."),
    "unsupported": ("\N{EN DASH}", "The backend has no such kernel or rule."),
}
# Of a known-fault entry: the evidence, then what it applies to.
_FAULT_KEYS = (
    *("input", "observed", "right", "kind", "intermittent"),
    *("backend", "version", "op", "case", "route", "variant", "order", "dtype", "dynamic", "probe", "device"),
    *("symptom", "name", "message"),
)


def render(digest: Digest) -> Iterator[str]:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters.update(
        percent=percent,
        listed=listed,
        counted=text.counted,
        describe=text.describe,
        headline=text.headline,
        name=text.visible,
        one_line=text.one_line,
        state_name=text.state_name,
        thousands="{:,}".format,
    )
    return environment.from_string(_asset("index.html.j2")).generate(
        digest=digest,
        run=digest.run,
        coverage=digest.coverage,
        states=_STATES,
        fault_keys=_FAULT_KEYS,
        outcome=_outcome(digest),
        notes=scope_notes(digest.run),
        version_of=version_of,
        declared_detail=declared_detail,
        gaps_detail=gaps_detail,
        style=Markup(_asset("style.css")),
        script=Markup("\n".join(map(_asset, _SCRIPTS))),
        index=Markup(payload.index(digest)),
        chunks=((kind, Markup(data)) for kind, data in payload.chunks(digest.coverage.verdicts)),
    )


def _asset(name: str) -> str:
    return (resources.files("optest.report") / "assets" / name).read_text(encoding="utf-8")


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else text.visible(value, block=True)


def _outcome(digest: Digest) -> tuple[str, str]:
    """The state that the whole run is shown in, and a few words on it."""
    counts = digest.coverage.counts()
    troubles = [f"{counts[state]:,} {text.state_name(state)}" for state in BAD if state in counts]
    for number, noun in ((len(digest.run.broken), "broken case"), (len(digest.tests), "failed test")):
        if number:
            troubles.append(text.counted(number, noun))
    if stale := sum(fault.stale for fault in digest.faults):
        troubles.append(text.counted(stale, "stale known fault"))
    if digest.run.incomplete:
        troubles.append("incomplete")
    if troubles:
        return "failed", ", ".join(troubles)
    if "known" in counts:
        return "known", "Only known faults failed"
    return ("passed", "No check failed") if "passed" in counts else ("inconclusive", "Nothing was judged")
