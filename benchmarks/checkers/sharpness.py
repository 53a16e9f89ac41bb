"""The smallest planted error that each tool sees, and optest's false alarms."""

import time

import numpy as np
from tabulate import tabulate

from . import tools
from .ops import OPS, SHAPES
from .tools import Fault

TOOLS = {
    "optest": tools.optest,
    "gradcheck": tools.gradcheck,
    "fast gradcheck": tools.fast_gradcheck,
    "check_grads": tools.jax_check_grads,
}
# (size, whether every element is wrong, the error that optest must see, seeds)
TARGETS = ((10_000, False, 1e-5, 100), (10_000, True, 1e-8, 100), (10**6, False, 1e-4, 10), (10**6, True, 1e-8, 10))


def describe(size, everywhere):
    return f"{'all' if everywhere else 'one'} of {size:,}"


def smallest_seen(tool, op, size, everywhere):
    """Bisect over the powers of ten from 1e-13 to 1e6."""
    missed, seen = -14, 7
    while seen - missed > 1:
        exponent = (missed + seen) // 2
        if tool(op, size, fault=Fault(10.0**exponent, everywhere))():
            missed = exponent
        else:
            seen = exponent
    return "none" if seen == 7 else f"1e{seen}"


def report():
    rows = [
        [describe(size, everywhere), op.name]
        + [
            smallest_seen(tool, op, size, everywhere) if name != "gradcheck" or size < 10**6 else "-"
            for name, tool in TOOLS.items()
        ]
        for size, everywhere, *_ in TARGETS
        for op in OPS
    ]
    print("The smallest relative error that fails the check, as a power of ten\n")
    print(tabulate(rows, ["elements wrong", "op", *TOOLS], tablefmt="github", disable_numparse=True))
    over_seeds()


def over_seeds():
    rows = []
    for size, everywhere, error, seeds in TARGETS:
        caught = located = clean = slowest = 0
        for op in OPS:
            for seed in range(seeds):
                fault, started = Fault(error, everywhere), time.perf_counter()
                record = tools.optest_record(op, size, fault=fault, seed=seed, shrink=seed == 0)
                slowest = max(slowest, time.perf_counter() - started)
                if record.status == "failed":
                    caught += 1
                    located += everywhere or np.ravel_multi_index(record.worst["index"], SHAPES[size]) == fault.position
                clean += tools.optest_record(op, size, seed=seed).status == "passed"
        runs = len(OPS) * seeds
        rows.append([describe(size, everywhere), f"{error:.0e}", runs, caught, located, runs - clean, f"{slowest:.1f}"])
    print("\noptest over seeds, on the four ops\n")
    headers = ["elements wrong", "error", "runs", "caught", "located", "correct op not passed", "slowest failure, s"]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))
