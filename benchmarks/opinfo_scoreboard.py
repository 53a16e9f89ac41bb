"""Print the scoreboard of a run of PyTorch's op database, for reports/opinfo.md."""

import argparse
from collections import Counter, defaultdict
from textwrap import shorten

from optest.report.coverage import measure
from optest.report.gaps import untested
from optest.results import file

SHORTCOMING, EXPECTED = "optest's shortcoming", "PyTorch's own tests expect"


def table(rows, *headers):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headers, ["---"] * len(headers), *rows))


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def scoreboard(run):
    coverage, (environment,) = measure(run), run.environments
    entries = {verdict.check.op for verdict in coverage.verdicts}
    judged = {verdict.check.op for verdict in coverage.verdicts if verdict.state in ("passed", "known", "failed")}
    ops, expected = defaultdict(set), set()
    for record in run.records:
        if record.status in ("known", "failed", "crashed"):
            ops[record.fault or "not recorded"].add(record.op)
            expected |= {record.fault} if any(note.startswith(EXPECTED) for note in record.notes) else set()
    own = {fault for fault in ops if run.faults.get(fault, {}).get("reason", "").startswith(SHORTCOMING)}
    kinds = {fault: "optest's" if fault in own else run.faults.get(fault, {}).get("kind", "unknown") for fault in ops}
    gaps = coverage.gaps["torch"]
    totals = [
        ("entries", len(entries)),
        ("judged", len(judged)),
        ("with a fault of PyTorch's", len({op for fault in ops.keys() - own for op in ops[fault]})),
        ("with an exception for a shortcoming of optest's", len({op for fault in own for op in ops[fault]})),
        *((f"checks: {state}", count) for state, count in coverage.counts().items()),
        *((f"faults: {kind}", count) for kind, count in sorted(Counter(kinds.values()).items())),
        ("faults where PyTorch's own tests expect a failure", len(expected - own)),
        ("ops that PyTorch decomposes", len(untested(environment.decomposable, ()))),
        ("of those, without an entry", len(gaps)),
    ]
    faults = [(x, kinds[x], "yes" * (x in expected), listed(ops[x])) for x in sorted(ops)]
    reasons = defaultdict(set)
    for record in run.records:
        if record.op not in judged and record.message and (record.route, record.order) == ("kernel", 0):
            reasons[shorten(record.message.splitlines()[0], 130, placeholder=" ...")].add(record.op)
    return [
        "# PyTorch's op database",
        f"PyTorch {environment.version}, seed {run.seed}. [The manual](../docs/opinfo.md) has the method.",
        table(totals, "", "count"),
        "## Entries that are not clean",
        table(faults, "fault", "kind", "expected", "entries"),
        "## Entries that are not judged",
        table([(reason, listed(names)) for reason, names in sorted(reasons.items())], "reason", "entries"),
        "## Decompositions without an entry",
        listed(gaps),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", help="the output folder of `optest run --opinfo`")
    print("\n\n".join(scoreboard(file.read(parser.parse_args().results))))
