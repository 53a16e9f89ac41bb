"""The built-in catalogue over many seeds, in one process. Its ops are right, so every failure is a false alarm."""

import argparse
import gc
import sys
import unittest
from collections import Counter
from pathlib import Path

from optest.api.runner import Runner, running
from optest.results.options import Observer, Options

ROOT = Path(__file__).parents[1]


class Tally(Observer):
    def __init__(self):
        self.statuses, self.seed = Counter(), 0

    def record(self, record):
        self.statuses[record.status] += 1
        if record.status == "failed":
            where = f"{record.case}.{record.check.test_name}, seed {self.seed}, {record.probe}"
            print(f"{where}: {record.message.splitlines()[0]}", flush=True)


def tests(suite):
    for item in suite:
        yield from tests(item) if isinstance(item, unittest.TestSuite) else [item]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the tests that have this text in their id")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    found = tests(unittest.defaultTestLoader.discover(ROOT / "cases", top_level_dir=ROOT))
    # A case that another file imports is found twice.
    chosen = {test.id(): test for test in found if ".test_numpy_" in test.id() and options.k in test.id()}.values()
    gc.freeze()
    gc.set_threshold(20_000)
    tally, result = Tally(), unittest.TestResult()
    for tally.seed in range(options.seed, options.seed + options.seeds):
        with running(Runner(Options(seed=tally.seed, shrink=False, observer=tally))):
            for test in chosen:
                test.run(result)
        counts = ", ".join(f"{count:,} {status}" for status, count in tally.statuses.most_common())
        print(f"to seed {tally.seed}: {tally.statuses.total():,} records: {counts}", flush=True)
    for _, text in result.errors:
        print(text)
    return int(bool(tally.statuses["failed"] or result.errors))


if __name__ == "__main__":
    sys.exit(main())
