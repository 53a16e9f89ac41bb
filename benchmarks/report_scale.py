"""How `optest combine` and index.html scale: python benchmarks/report_scale.py [--records N] [--scenario NAME]

Each scenario is made up as four shards, at full size and at a tenth of it. The command runs in a process of its own,
start-up included, and writes all three files. The page counts as usable once its last op has been searched for and
that op's records are open. The peer is `json.loads` on each line of the same shards, keeping nothing.
That ratio and the growth from a tenth are of CPU time, which other load on the machine disturbs less.

It needs playwright and a chromium on PATH, and exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import sync_playwright
from tabulate import tabulate

from optest import dtypes
from optest.results import file as results
from optest.results.records import ROUTES, Check, Record

SHARDS = 4
BACKENDS = ("numpy", "paddle", "torch", "jax")
# Probes for each check, and the share of the records that fail.
SCENARIOS = {"typical": (10, 0.02), "half fail": (10, 0.5), "all fail": (10, 1.0), "no probes": (1, 0.02)}
MOST_SECONDS, MOST_MEGABYTES, MOST_PAGE_SECONDS, MOST_GROWTH = 30, 1000, 3, 12


@dataclass(frozen=True)
class Measurement:
    input_megabytes: float
    peer_seconds: float
    seconds: float
    cpu_seconds: float
    megabytes: float
    page_megabytes: float
    page_seconds: float


def checks():
    places = list(itertools.product(BACKENDS, dtypes.FLOATING, ROUTES, range(3), (False, True)))
    for number in itertools.count():
        yield from (Check(f"test_ops.TestOp{number}", f"op_{number:04}", *place) for place in places)


def made_up(check, probe, failed, rng):
    """A record about as heavy as a real one. No two failures share their message, script or error map."""
    record = Record(*check, probe, "passed", seconds=rng.random() / 50, used=rng.random() ** 4)
    record.oracle = "the numeric derivative of the reference along 3 random directions"
    record.proof = f"{check.op}_grad is absent from the program that ran"
    if failed or probe == "base":
        record.program = "\n".join(f"%{line + 1} = multiply(%{line}, {check.op}) : {check.dtype}" for line in range(12))
    if failed:
        index, expected, actual = [rng.randrange(30), rng.randrange(200)], rng.random(), rng.random()
        record.status, record.symptom, record.used = "failed", "value", 1 / rng.random()
        record.message = (
            f"{check.op}: the {check.route} gradient of x is wrong in {check.dtype} on {check.backend}\n"
            f"  worst element x{index}: expected {expected}, actual {actual}\n  the other route is right"
        )
        record.worst = {"name": "x", "index": index, "expected": expected, "actual": actual, "allowed": 1e-9}
        record.wrong = {"count": rng.randrange(6000), "of": 6000}
        rows = ["0" * 32] * 12 + [f"{rng.randrange(10**32):032}" for _ in range(4)]
        record.error_map = {"shape": [16, 200], "cells": rng.sample(rows, 16)}
        record.command = f"optest run 'test_ops.py::{check.case}::test_{check.backend}_{check.dtype}' --probe {probe}"
        record.script = f"x = np.array({[rng.random() for _ in range(6)]})\n" + "print(evaluate(function, [x]))\n" * 20
    return record


def write_shards(folder, records, probes, failing):
    rng = random.Random(0)
    plan = list(itertools.islice(checks(), records // probes))
    names = ["base", *(f"edge_{number}" for number in range(1, probes))]
    for shard in range(SHARDS):
        run = results.Run(
            shard=(shard + 1, SHARDS),
            plan={check: position % SHARDS == shard for position, check in enumerate(plan)},
            environments=[
                results.Environment(name, "1.0", "cpu", tuple(f"op_{number:04}" for number in range(800)))
                for name in BACKENDS
            ],
            # A generator, since a child's peak memory starts from this process's.
            records=(made_up(it, name, rng.random() < failing, rng) for it in plan[shard::SHARDS] for name in names),
        )
        (folder / str(shard)).mkdir()
        with (folder / str(shard) / results.FILE_NAME).open("w") as stream:
            stream.writelines(results.lines(run))
    return [folder / str(shard) / results.FILE_NAME for shard in range(SHARDS)], plan[-1].op


def time_peer(files):
    start = time.process_time()
    for path in files:
        with path.open() as stream:
            for line in stream:
                json.loads(line)
    return time.process_time() - start


def time_combine(files, out):
    command = [sys.executable, "-m", "optest", "combine", *(str(path.parent) for path in files), "--out", str(out)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    # Failed checks give 1.
    if process.returncode not in (0, 1) or not (out / "index.html").exists():
        sys.exit(f"optest combine ended with {process.returncode}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def time_page(browser, path, op):
    page = browser.new_page()
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.fill("[name=search]", op)
    page.locator("#matrix td button").first.click()
    page.wait_for_selector("dialog .record")
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def measure(browser, records, probes, failing):
    with tempfile.TemporaryDirectory() as name:
        files, last_op = write_shards(Path(name), records, probes, failing)
        page = Path(name, "out", "index.html")
        return Measurement(
            sum(path.stat().st_size for path in files) / 1e6,
            time_peer(files),
            *time_combine(files, page.parent),
            page.stat().st_size / 1e6,
            time_page(browser, page, last_op),
        )


def misses(tenth, whole):
    limits = {
        "time": (whole.seconds, MOST_SECONDS),
        "memory": (whole.megabytes, MOST_MEGABYTES),
        "page": (whole.page_seconds, MOST_PAGE_SECONDS),
        "growth of time": (whole.cpu_seconds / tenth.cpu_seconds, MOST_GROWTH),
        "growth of memory": (whole.megabytes / tenth.megabytes, MOST_GROWTH),
    }
    return [f"{name} is {value:.1f}, over {most}" for name, (value, most) in limits.items() if value > most]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    options = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("there is no chromium on PATH")

    rows, missed = [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        for name in options.scenario or SCENARIOS:
            found = {
                size: measure(browser, size, *SCENARIOS[name]) for size in (options.records // 10, options.records)
            }
            missed += [f"{name}: {miss}" for miss in misses(*found.values())]
            for size, it in found.items():
                combine = (it.seconds, it.cpu_seconds, it.cpu_seconds / it.peer_seconds, it.megabytes)
                rows.append((name, size, it.input_megabytes, *combine, it.page_megabytes, it.page_seconds))
    headers = ("scenario", "records", "input MB", "wall s", "CPU s", "/ json.loads", "peak MB", "page MB", "usable s")
    print(tabulate(rows, headers, "github", floatfmt=".1f", intfmt=","))
    print("\n".join(missed) or "All targets are met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
