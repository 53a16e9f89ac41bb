"""Run one check: the declared inputs and then each probe, on every variant of its route."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optest import dtypes, settings
from optest.backends import Unknown
from optest.checks import explain
from optest.checks.bench import Bench, Way, aid
from optest.checks.judgement import Judgement
from optest.checks.point import Point
from optest.checks.reproduce import reproduce
from optest.checks.subject import Subject
from optest.checks.trial import Trial
from optest.checks.witness import label
from optest.errors import BackendMissing
from optest.results import known
from optest.results.records import Check, Record
from optest.results.tolerance import Tolerance
from optest.samples import probes
from optest.samples.sampler import Sample
from optest.samples.shapes import Resizing
from optest.samples.sizes import Pattern

# Of the judgements of a probe's samples, the record takes the first status in this list.
_GRAVITY = ("failed", "inconclusive", "unverifiable", "passed", "unsupported", "undefined")


def run(subject: Subject, check: Check, test: str = "") -> list[Record]:
    """Give each record to the observer as it is made, and return them. `test` names the method that reruns it."""
    bench = Bench.of(subject)
    try:
        backend = bench.backend(check.backend)
    except BackendMissing as missing:
        if check.backend in settings.current.required_backends:
            raise
        return [_publish(Record(*check, "base", "skipped", str(missing)))]
    with backend.scope(), np.errstate(all="ignore"), warnings.catch_warnings():
        # Probes provoke warnings on purpose, and must not fail in a project that turns warnings into errors.
        warnings.simplefilter("ignore")
        records = _run_route(bench, check, test)
        if check.dynamic and check.route == "composite" and [record.status for record in records] == ["unsupported"]:
            # Nothing is decomposed at this order, but the kernel can still be built with unknown sizes.
            records += _run_route(bench, check._replace(route="kernel"), test, optional=True)
    return records


def _run_route(bench: Bench, check: Check, test: str, optional: bool = False) -> list[Record]:
    """A variant that is not supported gets a record only if none is."""
    records: list[Record] = []
    refusals: list[Record] = []
    ways = bench.ways(check.backend, check.route, check.order)
    for way in ways:
        for record in _Course(bench, check, way, test).records():
            if record.probe == "base" and (
                record.status == "unsupported" or (optional and record.symptom == "fallback")
            ):
                refusals.append(record)
            else:
                records.append(_publish(record))
    if len(refusals) == len(ways) and not optional:
        reasons = "; ".join(dict.fromkeys(record.message for record in refusals))
        device = bench.backend(check.backend).device
        seconds = sum(record.seconds for record in refusals)
        reasons = reasons or f"{check.backend} has no {check.route} route for this op at order {check.order}"
        records.append(_publish(Record(*check, "base", "unsupported", reasons, seconds, device=device)))
    return records


def _publish(record: Record) -> Record:
    settings.current.observer.record(record)
    return record


class _Course:
    """The probes of one check on one way."""

    def __init__(self, bench: Bench, check: Check, way: Way, test: str) -> None:
        self.bench, self.check, self.way, self.test = bench, check, way, test
        self.subject, self.backend = bench.subject, bench.backend(check.backend)
        self.sampler = bench.sampler(check.dtype)
        self.overrides = [
            (source, override)
            for source, overrides in (
                ("project", bench.config.tolerances if bench.config else ()),
                ("case", self.subject.tolerances),
            )
            for override in overrides
            if override.applies(
                op=check.op, backend=check.backend, dtype=check.dtype, route=check.route, order=check.order
            )
        ]
        tolerances: list[Tolerance] = [override for _, override in self.overrides]
        self.resizings = bench.resizings(check.dtype) if check.dynamic else []
        shapes = [_unknown(*pair) for pair in zip(self.subject.patterns, self.resizings, strict=False)] or [None]
        self.trials = [Trial(bench, way._replace(shapes=variant), check.order, tolerances) for variant in shapes]
        self.shrunk: set[tuple[str, str]] = set()

    def records(self) -> Iterator[Record]:
        options, observer = settings.current, settings.current.observer
        for probe in probes.NAMES:
            chosen = not options.probes or probe in options.probes
            if probe in self.subject.skipped_probes:
                if chosen and observer.begin_probe(self.check, self.way.variant, probe):
                    yield self._record(probe, Judgement("skipped", self.subject.skipped_probes[probe]))
                continue
            wanted = chosen and observer.begin_probe(self.check, self.way.variant, probe)
            if wanted:
                record = self._probe(probe)
            elif probe == "base":
                # The other probes' tolerance depends on the size of the results here.
                record = self._quietly_run_base()
            else:
                continue
            if record and (wanted or record.status == "unsupported"):
                yield record
            if probe == "base" and (
                not record
                or record.status == "unsupported"
                or record.symptom in ("error", "fallback", "shape", "dtype")
            ):
                return

    def _quietly_run_base(self) -> Record | None:
        with aid(f"the declared inputs on {label(self.way)}") as allowed:
            if not allowed:
                return None
            point = Point.of(self.subject, self.sampler, self.sampler.base)
            judgements = [trial.judge(point, probe="unchanged") for trial in self.trials]
        unsupported = all(judgement.status == "unsupported" for judgement in judgements)
        return self._record("base", judgements[0] if unsupported else Judgement("passed"))

    def _attempts(self, probe: str) -> Iterator[tuple[Trial, Sample]]:
        of_shapes = probe in probes.GROUPS["shapes"]
        # Where each new shape means a compilation, most are tried in the first dtype only.
        frugal = of_shapes and self.check.dtype != self.subject.dtypes[0]
        if frugal and (self.check.dynamic or (self.backend.compiles and probe != "past_block")):
            return
        samples = self.bench.samples(self.check.dtype, probe)
        for sample in samples:
            if frugal and self.backend.compiles and sample.shapes != samples[-1].shapes:
                continue
            fitting = [
                trial
                for trial in self.trials
                if trial.way.fits(sample.shapes) and (not sample.layout or not trial.program or trial.program.strided)
            ]
            # Values and layouts do not depend on which sizes are unknown, so one program is enough for them.
            yield from ((trial, sample) for trial in (fitting if of_shapes or probe == "base" else fitting[:1]))
        if probe == "base":
            for trial, resizing in zip(self.trials, self.resizings, strict=False):
                yield from ((trial, sample) for sample in resizing.samples)

    def _probe(self, probe: str) -> Record | None:
        started = time.perf_counter()
        judged: list[tuple[Judgement, Trial, Sample]] = []
        for trial, sample in self._attempts(probe):
            point = Point.of(self.subject, self.sampler, sample)
            if (arguments := trial.arguments(point, sample)) is not None:
                judged.append((trial.judge(point, arguments, probe), trial, sample))
                if judged[-1][0].status == "failed":
                    break
        if not judged:
            return None
        judgement, trial, sample = min(judged, key=lambda each: (_GRAVITY.index(each[0].status), -(each[0].used or 0)))
        judgement = replace(judgement, notes=list(dict.fromkeys(note for each, _, _ in judged for note in each.notes)))
        if judgement.status == "undefined" and probe != "base":
            return None
        if judgement.status in ("undefined", "unverifiable"):
            judgement.status = "inconclusive"
        point = Point.of(self.subject, self.sampler, sample)
        forward = point.stage(0)
        if probe == "base" and self.check.dtype not in (*forward.dtypes, *map(dtypes.name_of, forward.arguments)):
            judgement.notes.append(f"no input or output has dtype {self.check.dtype}; set dtypes to one that they have")
        proof = trial.program.proof if trial.program else ""
        if self.check.dynamic and probe == "base" and judgement.status == "passed":
            proof = self._prove_dynamic(judgement, judged, proof)
        record = self._record(probe, judgement)
        if probe == "base" or record.status == "failed":
            record.proof, record.program = proof, trial.program.text if trial.program else ""
        if record.status == "failed":
            self._complete_failure(record, judgement, trial, point, sample)
        record.seconds = round(time.perf_counter() - started, 6)
        return record

    def _prove_dynamic(self, judgement: Judgement, judged: list[tuple[Judgement, Trial, Sample]], proof: str) -> str:
        """A program must have been right at more than one size."""
        sizes = [
            dict.fromkeys(sample.shapes for each, which, sample in judged if which is trial and each.status == "passed")
            for trial in self.trials
        ]
        if max(map(len, sizes)) < 2:
            judgement.status = "inconclusive"
            judgement.message = (
                "the program ran at one size only, because the reference accepts no other for the unknown ones; "
                "mark all sizes that must change together as unknown"
            )
        for number, shapes in enumerate(sizes, 1):
            if len(shapes) < 2:
                judgement.notes.append(f"variant {number} of dynamic_shapes was judged at {len(shapes)} size only")
        listed = "; ".join(", ".join(" ".join(map(str, each)) for each in shapes) for shapes in sizes if shapes)
        return f"{proof} Each program was built once and was right at: {listed}.".strip()

    def _record(self, probe: str, judgement: Judgement) -> Record:
        return Record(
            *self.check,
            probe,
            judgement.status,
            judgement.message,
            variant=self.way.variant,
            device=self.backend.device,
            used=None if judgement.used is None else float(f"{judgement.used:.3g}"),
            oracle=judgement.oracle,
            notes=judgement.notes,
            overrides=[
                {"source": source, "reason": each.reason, "values": each.values} for source, each in self.overrides
            ],
            symptom=judgement.symptom,
            worst=judgement.worst,
            wrong=judgement.wrong,
            error_map=judgement.error_map,
        )

    def _complete_failure(
        self, record: Record, judgement: Judgement, trial: Trial, point: Point, sample: Sample
    ) -> None:
        subject, config = self.subject, self.bench.config
        extra = settings.current.known_faults
        entries = (
            known.for_case_file(subject.file, tuple(config.known_faults if extra is None else extra))
            if subject.file and config
            else ()
        )
        record.command = explain.command(subject, self.test, record.probe)
        record.message += "\n" + explain.inputs(trial, point, sample)
        if entry := known.match(entries, record, self.backend.version):
            record.status, record.fault = "known", entry.id
            record.message = f"{entry.reason}\n{record.message}"
            return
        if other := explain.other_route(trial, point, sample, record.probe):
            record.message += f"\n{other}"
        way_of_failing = record.symptom, (record.worst or {}).get("name", "")
        if settings.current.shrink and way_of_failing not in self.shrunk:
            self.shrunk.add(way_of_failing)
            reproduce(record, trial, point, sample, judgement)


def _unknown(pattern: Pattern, resizing: Resizing) -> tuple[tuple[int | Unknown, ...], ...] | None:
    def size(place: tuple[int, int], declared: int | str | None) -> int | Unknown:
        if isinstance(declared, int):
            return declared
        return Unknown(resizing.groups[place], declared is not None, resizing.groups[place] in resizing.pinned)

    return tuple(
        tuple(size((position, axis), each) for axis, each in enumerate(shape)) for position, shape in enumerate(pattern)
    )
