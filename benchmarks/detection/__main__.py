"""Planted faults and correct code through optest, gradcheck, check_grads, assert_close and flash attention's rule.

It exits with 1 if optest fails correct code or misses a fault, unless that is one of its stated limits.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from benchmarks.detection.parts import PARTS, Part, is_alarm
from optest.results.records import Record

Rows = dict[str, Counter[str]]
Selection = Sequence[tuple[str, Any]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--part", choices=PARTS, help="only this part")
    parser.add_argument("-k", default="", metavar="TEXT", help="only what has this text in its kind or title")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the inputs, or the first of several")
    parser.add_argument("--seeds", type=int, metavar="N", help="run correct code through optest alone, at N seeds")
    parser.add_argument("--faults", action="store_true", help="with --seeds: run the faults instead")
    parser.add_argument("-v", "--verbose", action="store_true", help="say what each tool made of each kernel")
    options = parser.parse_args()
    if options.seeds is not None and options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if options.faults and not options.seeds:
        parser.error("--faults needs --seeds")
    unexpected = []
    for name in [options.part] if options.part else PARTS:
        part = PARTS[name]()
        faults, correct = _selected(part.faults, options.k), _selected(part.correct, options.k)
        if not (faults if options.faults else correct if options.seeds else faults or correct):
            continue
        print(f"# {name}\n")
        if options.seeds:
            seeds = range(options.seed, options.seed + options.seeds)
            run, chosen = (_faults_over_seeds, faults) if options.faults else (_correct_over_seeds, correct)
            unexpected.append(run(part, chosen, seeds))
        else:
            unexpected.append(_compare_on_faults(part, faults, options.seed, options.verbose))
            unexpected.append(_compare_on_correct(part, correct, options.seed, options.verbose))
    if not unexpected:
        parser.error(f"nothing to run has {options.k!r} in its kind or title")
    return int(any(unexpected))


def _selected(kinds: Mapping[str, Sequence[Any]], text: str) -> Selection:
    return [(kind, item) for kind, items in kinds.items() for item in items if text in kind or text in item.title]


def _summary(record: Record) -> str:
    return f"{record.status} at order {record.order}, probe {record.probe}: {record.message.splitlines()[0]}"


def _missed(limit: str) -> str:
    return f"MISSED, as expected: {limit}" if limit else "MISSED"


def _compare_on_faults(part: Part, faults: Selection, seed: int, verbose: bool) -> int:
    peers = part.peers
    rows: Rows = {}
    only_peers = []
    for kind, fault in faults:
        alarm = part.alarm(fault.twin, seed)
        plain = None if alarm else part.failure(fault.wrong, seed, probes=False)
        failure = None if alarm else plain or part.failure(fault.wrong, seed)
        limit = fault.twin.limit if alarm else fault.limit
        able = [peer for peer in peers.PEERS if peers.applies(peer, kind, fault.twin)]
        seen = [peer for peer in able if peers.catches(peer, fault, seed)]
        row = rows.setdefault(kind, Counter())
        row.update(["faults", *seen, *(f"{peer}, n/a" for peer in peers.PEERS if peer not in able)])
        row["optest"] += bool(failure)
        row["without probes"] += bool(plain)
        row["any peer"] += bool(seen)
        row["unexpected"] += not (failure or limit)
        if seen and not failure:
            only_peers.append(f"- {fault.title} ({', '.join(seen)})")
        if verbose or not failure:
            print(f"{fault.title}\n  optest: {_summary(failure) if failure else _missed(limit)}")
            if alarm:
                print(f"  on the twin: {_summary(alarm)}")
            print(f"  peers: {', '.join(seen) or 'none'}")
    _table("Faults caught", rows, ["faults", "optest", "without probes", *peers.PEERS, "any peer"])
    if only_peers:
        print("Faults that a peer catches and optest does not\n", *only_peers, "", sep="\n")
    elif rows and peers.PEERS:
        print("No peer catches a fault that optest does not.\n")
    return sum(row["unexpected"] for row in rows.values())


def _compare_on_correct(part: Part, correct: Selection, seed: int, verbose: bool) -> int:
    peers = part.peers
    rows: Rows = {}
    in_double: Counter[str] = Counter()
    for kind, kernel in correct:
        record = part.alarm(kernel, seed)
        able = [peer for peer in peers.PEERS if peers.applies(peer, kind, kernel)]
        alarms = {"optest": _summary(record) if record else ""}
        alarms |= {peer: peers.alarm(peer, kernel, seed) for peer in able}
        raised = [tool for tool, alarm in alarms.items() if alarm]
        row = rows.setdefault(kind, Counter())
        counted = ["kernels", *raised, *(f"{peer}, n/a" for peer in peers.PEERS if peer not in able)]
        row.update(counted)
        row["unexpected"] += bool(record and not kernel.limit)
        if kernel.dtype in ("float64", "complex128"):
            in_double.update(counted)
        for tool in raised:
            if verbose or tool == "optest":
                print(f"{kernel.title}\n  FALSE ALARM of {tool}: {alarms[tool]}")
    subtotals = {"all in double precision": in_double} if in_double else {}
    _table("False alarms", rows, ["kernels", "optest", *peers.PEERS], subtotals)
    return sum(row["unexpected"] for row in rows.values())


def _table(title: str, rows: Rows, columns: Sequence[str], parts: Rows | None = None) -> None:
    def cell(row: Counter[str], column: str) -> str:
        beyond = row[f"{column}, n/a"]
        return f"{row[column]} ({beyond} n/a)" if beyond else str(row[column])

    if rows:
        rows = {**rows, "all": sum(rows.values(), Counter()), **(parts or {})}
        lines = [[kind, *(cell(row, column) for column in columns)] for kind, row in rows.items()]
        print(f"\n{title}\n\n{tabulate(lines, ['kind', *columns], 'github', disable_numparse=True)}\n")


def _correct_over_seeds(part: Part, correct: Selection, seeds: range) -> int:
    statuses: Counter[str] = Counter()
    unexpected = 0
    for _, kernel in correct:
        for seed in seeds:
            for record in part.check(kernel, seed, True, False):
                statuses[record.status] += 1
                unexpected += is_alarm(record) and not kernel.limit
                if record.status not in ("passed", "skipped"):
                    print(f"{kernel.title}, seed {seed}: {_summary(record)}", flush=True)
    print(
        f"{len(correct)} correct kernels at {len(seeds)} seeds: {statuses.total():,} records, {statuses['failed']} "
        f"failed, {statuses['inconclusive']} inconclusive ({statuses['inconclusive'] / statuses.total():.3%}), "
        f"{statuses['skipped']} skipped"
    )
    return unexpected


def _faults_over_seeds(part: Part, faults: Selection, seeds: range) -> int:
    def seen(wrong: Any, seed: int) -> bool:
        # A failure on the given inputs spares the probes, which take seconds on a large op.
        return any(part.failure(wrong, seed, probes) for probes in (False, True))

    misses = unexpected = 0
    for _, fault in faults:
        if missed := [seed for seed in seeds if not seen(fault.wrong, seed)]:
            print(f"{fault.title}, at seeds {missed}: {_missed(fault.limit)}", flush=True)
            misses += len(missed)
            unexpected += not fault.limit
    print(f"{len(faults)} faults at {len(seeds)} seeds: {len(faults) * len(seeds):,} runs, {misses} missed")
    return unexpected


if __name__ == "__main__":
    sys.exit(main())
