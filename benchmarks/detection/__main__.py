"""Planted faults and correct code through optest, torch gradcheck and assert_close, and JAX check_grads.

It exits with 1 if optest fails correct code, or misses a fault that is not one of its stated limits.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from benchmarks.detection.correct import CORRECT
from benchmarks.detection.faults import KINDS
from benchmarks.detection.kernel import Fault, Kernel
from benchmarks.detection.through_optest import check
from optest import dtypes
from optest.results.records import Record

Rows = dict[str, Counter[str]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only what has this text in its kind or title")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the inputs, or the first of several")
    parser.add_argument("--seeds", type=int, metavar="N", help="run correct code through optest alone, at N seeds")
    parser.add_argument("--faults", action="store_true", help="with --seeds: run the faults instead")
    parser.add_argument("-v", "--verbose", action="store_true", help="say what each tool made of each kernel")
    options = parser.parse_args()
    faults, correct = _selected(KINDS, options.k), _selected(CORRECT, options.k)
    if options.seeds is not None and options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if options.faults and not options.seeds:
        parser.error("--faults needs --seeds")
    if not (faults if options.faults else correct if options.seeds else faults or correct):
        parser.error(f"nothing to run has {options.k!r} in its kind or title")
    if options.seeds:
        seeds = range(options.seed, options.seed + options.seeds)
        return _faults_over_seeds(faults, seeds) if options.faults else _correct_over_seeds(correct, seeds)
    missed = _compare_on_faults(faults, options.seed, options.verbose)
    alarms = _compare_on_correct(correct, options.seed, options.verbose)
    return int(bool(missed or alarms))


def _selected(kinds: Mapping[str, Sequence[Any]], text: str) -> list[tuple[str, Any]]:
    return [(kind, item) for kind, items in kinds.items() for item in items if text in kind or text in item.title]


def _failure(kernel: Kernel, seed: int, probes: Sequence[str] = ()) -> Record | None:
    records = check(kernel, seed, until_failure=True, probes=probes)
    return next((record for record in records if record.status == "failed"), None)


def _summary(record: Record) -> str:
    return f"order {record.order}, probe {record.probe}: {record.message.splitlines()[0]}"


def _missed(fault: Fault) -> str:
    return f"MISSED, as expected: {fault.limit}" if fault.limit else "MISSED"


def _compare_on_faults(faults: Sequence[tuple[str, Fault]], seed: int, verbose: bool) -> int:
    # The frameworks take seconds to import, and --seeds runs without them.
    from benchmarks.detection import peers

    rows: Rows = {}
    for kind, fault in faults:
        failure = None if _failure(fault.twin, seed) else _failure(fault.wrong, seed)
        able = [peer for peer in peers.PEERS if (peer, kind) not in peers.INEXPRESSIBLE]
        seen = [peer for peer in able if peers.catches(peer, fault, seed)]
        row = rows.setdefault(kind, Counter())
        row.update(["faults", *seen, *(f"{peer}, inexpressible" for peer in peers.PEERS if peer not in able)])
        row["optest"] += bool(failure)
        row["without probes"] += bool(failure and _failure(fault.wrong, seed, ["base"]))
        row["any peer"] += bool(seen)
        row["unexpected"] += not (failure or fault.limit)
        if verbose or not failure:
            print(f"{fault.title}\n  optest: {_summary(failure) if failure else _missed(fault)}")
            print(f"  peers: {', '.join(seen) or 'none'}")
    _table("Faults caught", rows, ["faults", "optest", "without probes", *peers.PEERS, "any peer"])
    return sum(row["unexpected"] for row in rows.values())


def _compare_on_correct(correct: Sequence[tuple[str, Kernel]], seed: int, verbose: bool) -> int:
    from benchmarks.detection import peers

    rows: Rows = {}
    in_double: Counter[str] = Counter()
    for kind, kernel in correct:
        failure = _failure(kernel, seed)
        alarms = {"optest": _summary(failure) if failure else ""}
        alarms |= {peer: peers.alarm(peer, kernel, seed) for peer in peers.PEERS}
        raised = [tool for tool, alarm in alarms.items() if alarm]
        rows.setdefault(kind, Counter()).update(["kernels", *raised])
        if dtypes.wide(kernel.dtype) == kernel.dtype:
            in_double.update(["kernels", *raised])
        for tool in raised:
            if verbose or tool == "optest":
                print(f"{kernel.title}\n  FALSE ALARM of {tool}: {alarms[tool]}")
    _table("False alarms", rows, ["kernels", "optest", *peers.PEERS], {"all in double precision": in_double})
    return sum(row["optest"] for row in rows.values())


def _table(title: str, rows: Rows, columns: Sequence[str], parts: Rows | None = None) -> None:
    def cell(row: Counter[str], column: str) -> str:
        beyond = row[f"{column}, inexpressible"]
        return f"{row[column]} ({beyond} n/a)" if beyond else str(row[column])

    if rows:
        rows = {**rows, "all": sum(rows.values(), Counter()), **(parts or {})}
        lines = [[kind, *(cell(row, column) for column in columns)] for kind, row in rows.items()]
        print(f"\n{title}\n\n{tabulate(lines, ['kind', *columns], 'github', disable_numparse=True)}\n")


def _correct_over_seeds(correct: Sequence[tuple[str, Kernel]], seeds: range) -> int:
    statuses: Counter[str] = Counter()
    for _, kernel in correct:
        for seed in seeds:
            for record in check(kernel, seed):
                statuses[record.status] += 1
                if record.status != "passed":
                    print(f"{kernel.title}: {record.status} at seed {seed}, {_summary(record)}", flush=True)
    print(
        f"{len(correct)} correct kernels at {len(seeds)} seeds: {statuses.total():,} records, {statuses['failed']} "
        f"failed, {statuses['inconclusive']} inconclusive ({statuses['inconclusive'] / statuses.total():.3%})"
    )
    return int(bool(statuses["failed"]))


def _faults_over_seeds(faults: Sequence[tuple[str, Fault]], seeds: range) -> int:
    misses = unexpected = 0
    for _, fault in faults:
        if missed := [seed for seed in seeds if not _failure(fault.wrong, seed)]:
            print(f"{fault.title}, at seeds {missed}: {_missed(fault)}", flush=True)
            misses += len(missed)
            unexpected += not fault.limit
    print(f"{len(faults)} faults at {len(seeds)} seeds: {len(faults) * len(seeds):,} runs, {misses} missed")
    return int(bool(unexpected))


if __name__ == "__main__":
    sys.exit(main())
