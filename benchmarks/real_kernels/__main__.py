"""Check each kernel, give every failure its verdict, and then plant a fault in it. Words select kernels by name."""

import inspect
import sys
import time
from functools import wraps

import torch
from tabulate import tabulate

import optest

from . import torch_tools, with_fla, with_jax, with_liger, with_torch
from .faults import FAULTS


def records_of(test, change=None):
    records = []

    def check(function, args, *rest, **options):
        if change:
            faulty = wraps(function)(change(function, options.get("order", 1)))
            # The planted function takes its arguments by position.
            options["mutates"] = [x if x == "out_grad" else at for at, x in enumerate(options.get("mutates", ()))]
            function, options = faulty, {**options, "probes": False, "order": min(options.get("order", 1), 1)}
        try:
            records.extend(optest.check(function, args, *rest, **options))
        except optest.CheckError as error:
            records.extend(error.records)
            if not change:
                print(f"\n{test.__name__}: {error}")

    torch.manual_seed(0)
    test(check)
    return records


def row(test, planted):
    started = time.process_time()
    records = records_of(test)
    seconds = time.process_time() - started
    verdicts = {}
    for record in records:
        if record.status in ("failed", "inconclusive") or (record.status, record.probe) == ("unsupported", "base"):
            fault = next((each for each in FAULTS if each.explains(test.__name__, record)), None)
            verdict = f"{fault.name} (confirmed)" if fault and fault.shows() else "FALSE ALARM"
            verdicts.setdefault(verdict, []).append(record.probe)
    seen = [record for record in records_of(test, planted) if record.status == "failed" and record.wrong]
    located = any(
        record.wrong["count"] == 1 and record.worst["index"] == [size - 1 for size in record.error_map["shape"]]
        for record in seen
    )
    lines = sum(bool(line.strip()) for line in inspect.getsource(test).splitlines()[1:])
    failures = "; ".join(f"{verdict} on {', '.join(dict.fromkeys(probes))}" for verdict, probes in verdicts.items())
    return test.__name__, lines, len(records), f"{seconds:.1f}", failures, "located" if located else "MISSED"


def main(words):
    tests = [(test, torch_tools.planted) for module in (with_liger, with_fla, with_torch) for test in module.TESTS]
    tests += [(test, with_jax.planted) for test in with_jax.TESTS]
    rows = [row(*pair) for pair in tests if not words or any(word in pair[0].__name__ for word in words)]
    print("\n" + tabulate(rows, ["kernel", "lines", "records", "CPU s", "failures", "planted fault"], "github"))
    return any("FALSE ALARM" in each[4] or each[5] == "MISSED" for each in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
