"""Correct ops through optest over many seeds. Every failure is a false alarm or a find.

Each is held to a reference of another make. It exits with 1 if a record fails.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from collections.abc import Sequence

import torch

import optest
from benchmarks.correct_ops import everyday, fast_math, other_formulas, tensor_cores
from benchmarks.correct_ops.accuracy import error_ratios
from benchmarks.correct_ops.op import DTYPES
from optest.results.records import Record

# These draw their own tensors, and so can be measured without optest.
ON_TENSORS = tensor_cores.OPS | fast_math.OPS | other_formulas.OPS
OPS = everyday.OPS | ON_TENSORS

# The name of an op, and a dtype.
Selection = Sequence[tuple[str, str]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.correct_ops", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the ops that have this text in their name")
    parser.add_argument("--dtype", action="append", choices=DTYPES, help="only this dtype; may be repeated")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20, metavar="N", help="how many seeds")
    parser.add_argument("--no-probes", action="store_true", help="only the given inputs, which is much quicker")
    parser.add_argument(
        "--accuracy", action="store_true", help="leave optest out, and compare RMS errors with the unfused reference's"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print the seconds that each check took")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    selection = [
        (name, dtype)
        for name, op in (ON_TENSORS if options.accuracy else OPS).items()
        for dtype in op.dtypes
        if options.k in name and dtype in (options.dtype or DTYPES)
    ]
    if not selection:
        parser.error(f"nothing to run in these dtypes has {options.k!r} in its name")
    torch.set_num_threads(1)
    seeds = range(options.seed, options.seed + options.seeds)
    if options.accuracy:
        _print_accuracy(selection, seeds)
        return 0
    statuses = _count_statuses(selection, seeds, not options.no_probes, options.verbose)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    print(f"{statuses.total():,} records: {counts}")
    return int(bool(statuses["failed"]))


def _print_accuracy(selection: Selection, seeds: range) -> None:
    print("RMS error over that of the reference run unfused, for each output and then each gradient")
    for name, dtype in selection:
        # The truth is float64, so it cannot measure float64.
        if dtype != "float64":
            print(f"{name}, {dtype}: {', '.join(f'{ratio:.2f}' for ratio in error_ratios(OPS[name], dtype, seeds))}")


def _count_statuses(selection: Selection, seeds: range, probes: bool, verbose: bool) -> Counter[str]:
    statuses: Counter[str] = Counter()
    for seed in seeds:
        for name, dtype in selection:
            start, title = time.perf_counter(), f"{name}, {dtype}, seed {seed}"
            records = _records(name, dtype, seed, probes)
            if verbose:
                print(f"{title}: {len(records)} records in {time.perf_counter() - start:.1f} s", flush=True)
            for record in records:
                statuses[record.status] += 1
                if record.status not in ("passed", "skipped"):
                    where = f"{title}, order {record.order}, {record.probe}"
                    print(f"{where}: {record.status}: {record.message.splitlines()[0]}", flush=True)
    return statuses


def _records(name: str, dtype: str, seed: int, probes: bool) -> Sequence[Record]:
    op = OPS[name]
    options = op.options if probes else {**op.options, "probes": False}
    try:
        return optest.check(
            op.function,
            op.inputs(dtype, seed),
            reference=op.reference,
            backend="torch",
            seed=seed,
            name=name,
            **options,
        )
    except optest.CheckError as error:
        return error.records


if __name__ == "__main__":
    sys.exit(main())
