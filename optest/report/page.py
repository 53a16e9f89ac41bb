"""index.html: one file that needs no network."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import resources

import jinja2
from markupsafe import Markup

from optest.report import accuracy, failures, payload, strength, text
from optest.report.coverage import percent
from optest.report.digest import Digest, declared_detail, figures, gaps_detail, listed, scope_notes
from optest.report.marks import MARKS

# In the order in which they use each other's names.
_SCRIPTS = ("common.js", "map.js", "panel.js", "matrix.js", "accuracy.js", "address.js")
# What a known-fault entry applies to.
_FAULT_KEYS = (
    *("kind", "intermittent", "max_error", "max_share"),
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
        probe_of=failures.probe_of,
        thousands="{:,}".format,
    )
    return environment.from_string(_asset("index.html.j2")).generate(
        digest=digest,
        run=digest.run,
        coverage=digest.coverage,
        marks=MARKS,
        most_failures=payload.MOST_FAILURES,
        fault_keys=_FAULT_KEYS,
        tone=_tone(digest),
        notes=scope_notes(digest.run),
        figures=figures(digest),
        has_accuracy=any(map(accuracy.of_check, digest.coverage.verdicts)),
        accuracy_legend=accuracy.LEGEND,
        strengths=list(strength.by("case", digest.run.records).items()),
        beyond_policy=strength.by_dtype(digest.run),
        declared_detail=declared_detail,
        gaps_detail=gaps_detail,
        style=Markup(_asset("style.css")),
        script=Markup("\n".join(map(_asset, _SCRIPTS))),
        index=Markup(payload.index(digest)),
        chunks=((kind, Markup(data)) for kind, data in payload.chunks(digest)),
    )


def _asset(name: str) -> str:
    return (resources.files("optest.report") / "assets" / name).read_text(encoding="utf-8")


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else text.visible(value, block=True)


def _tone(digest: Digest) -> str:
    """The state in whose colour the whole run is shown. It is red exactly if the exit status is not 0."""
    if digest.verdict.status:
        return "failed"
    return next((state for state in ("known", "passed") if state in digest.coverage.counts()), "inconclusive")
