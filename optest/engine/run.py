"""Plan the checks of a case, and run each on every variant of its route."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from optest import backends
from optest.backends import Backend, triton, tuning
from optest.backends.rules import GRADIENT_RULE
from optest.engine import batching, captured, crashes, devices
from optest.engine.batching import EMPTY, FIRST_AXIS
from optest.engine.cache import Cache, Mode, Part
from optest.engine.parts import PARAMETERS
from optest.engine.probing import Probing
from optest.engine.recording import ends_the_run, of_the_machine
from optest.errors import BackendMissing, CaseError, Unsupported
from optest.results import terminal
from optest.results.options import Options
from optest.results.records import Check, Record
from optest.samples.budget import OutOfTime
from optest.samples.case import FURTHER_ROUTES, Case
from optest.truth.sources import variants

# The frameworks' switches, random generators and warning filters belong to the process, so checks take turns.
_TURN = threading.RLock()


def run(
    case: Case, options: Options, checks: Iterable[Check] | None = None, cache: Cache | None = None
) -> Iterator[Record]:
    """The records of these checks, or of all that the options select. The observer gets each as it is made.

    Calls that share a cache share their work, and give the same records as without.
    """
    cache = cache or Cache(case, options)
    with captured.protection(case), terminal.progress(case.op):
        for check in filter(options.selects, case.checks()) if checks is None else checks:
            records = _run_check(cache, check)
            yield from records
            if any(map(ends_the_run, records)):
                return


def _run_check(cache: Cache, check: Check) -> list[Record]:
    options, reference = cache.options, cache.case.reference
    terminal.doing(f"order {check.order}")
    with _TURN, ExitStack() as stack:
        for name in dict.fromkeys([check.backend, *([reference.backend] if reference else [])]):
            try:
                backend = backends.for_run(name, options.device)
                stack.enter_context(backend.scope())
                devices.begin(name, backend.device)
            except BackendMissing as missing:
                if name in options.backends:
                    raise
                return [_publish(options, Record(*check, "base", "skipped", str(missing)))]
        stack.enter_context(triton.tf32(False))
        stack.enter_context(tuning.tuners_kept(pins="every_config" not in cache.case.skipped_probes))
        stack.enter_context(crashes.stack_printed())
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings())
        # Probes provoke warnings on purpose, and must not fail in a project that turns warnings into errors.
        warnings.simplefilter("ignore")
        test = cache.case.origin.test or check.test_name
        records = _run_route(cache, check, test)
        if check.dynamic and check.route == "composite" and [record.status for record in records] == ["unsupported"]:
            # Nothing is decomposed at this order, but the kernel can still be built with unknown sizes.
            records += _run_route(cache, check._replace(route="kernel"), test, optional=True)
    return records


def _run_route(cache: Cache, check: Check, test: str, optional: bool = False) -> list[Record]:
    """A framework's variant of the composite route that is not supported gets a record only if none is."""
    options = cache.options
    backend = backends.for_run(check.backend, options.device)
    records: list[Record] = []
    refusals: list[Record] = []
    unbatched: dict[Part, Record] = {}
    try:
        parts = cache.parts(check)
    except Unsupported as reason:
        record = Record(*check, "base", "unsupported", str(reason), device=backend.device)
        return [] if optional else [_publish(options, record)]
    except Exception as error:
        return [_publish(options, of_the_machine(error, check, "base", "", backend.device))]
    plans = [
        (part, Mode(check.backend, check.route, variant))
        for part in parts
        if (check.order or part.case.variant != PARAMETERS) and captured.takes_part(part.case, check)
        for variant in _variants(part.case, backend, check)
    ]
    for part, mode in plans:
        if mode.variant == EMPTY and part in unbatched:
            # An empty batch can slip past the refusal, to fail on something else.
            refusals.append(replace(unbatched[part], variant=unbatched[part].variant.replace(FIRST_AXIS, mode.variant)))
            continue
        for record in _records(part, check, mode, test):
            refused = record.status == "unsupported" or (optional and record.symptom == "fallback")
            if record.probe == "base" and refused:
                refusals.append(record)
                unbatched.update({part: record} if mode.variant == FIRST_AXIS else {})
            else:
                records.append(_publish(options, record))
            if ends_the_run(record):
                return records
    each_counts = check.route in FURTHER_ROUTES or (cache.case.members and check.route == "kernel")
    if len(refusals) < len(plans):
        records += [_publish(options, x) for x in refusals if each_counts or x.variant == GRADIENT_RULE]
    if len(refusals) == len(plans) and not optional:
        reasons = "; ".join(dict.fromkeys(record.message for record in refusals))
        reasons = reasons or f"{check.backend} has no {check.route} route for this op at order {check.order}"
        seconds = sum(record.seconds for record in refusals)
        records.append(
            _publish(options, Record(*check, "base", "unsupported", reasons, seconds, device=backend.device))
        )
    return records


def _records(part: Part, check: Check, mode: Mode, test: str) -> Iterator[Record]:
    """A sample that somebody else chose is no mistake of the user's if it cannot be judged."""
    try:
        probing = Probing(part, check, mode, test)
        with ExitStack() as stack:
            if probing.recorder.tf32:
                stack.enter_context(probing.backend.with_tf32())
                stack.enter_context(triton.tf32(True))
            for record in probing.records():
                if record.probe == "base":
                    record.notes += part.case.notes
                    record.notes += [f"left out, since it is no tensor: {name}" for name in part.case.left_out]
                    record.notes += captured.notes(part.case, record, probing.sampler.base.arrays, part.options)
                yield record
    except OutOfTime as reason:
        yield Record(*check, "base", "unsupported", str(reason), notes=[*part.case.notes], device=part.options.device)
    except CaseError as error:
        if not part.case.member_of:
            raise
        yield Record(*check, "base", "unsupported", str(error), variant=part.case.variant, device=part.options.device)
    except Exception as error:
        variant = ", ".join(filter(None, (mode.variant, part.case.variant)))
        yield of_the_machine(error, check, "base", variant, part.backend(check.backend).device)


def _variants(case: Case, backend: Backend, check: Check) -> tuple[str, ...]:
    offered = variants(case, backend, check.route, check.order)
    return batching.variants(case, check.order) if offered and check.route == "vmap" else offered


def _publish(options: Options, record: Record) -> Record:
    options.observer.record(record)
    return record
