"""Print the scoreboard of runs of Paddle's own test files, for reports/paddle.md."""

import argparse
from collections import Counter, defaultdict

from opinfo_scoreboard import table

from optest.report.coverage import measure
from optest.results import file


def scoreboard(runs):
    counts, failures = Counter(), defaultdict(list)
    records = [record for run in runs for record in run.records]
    for run in runs:
        counts.update(measure(run).counts())
    for record in records:
        if record.status in ("failed", "crashed"):
            failures[record.op].append(record)
    totals = [("ops", len({record.op for record in records})), ("ops that are not clean", len(failures))]
    rows = [
        (f"`{op}`", len({x.case for x in found}), ", ".join(sorted({x.symptom for x in found})))
        for op, found in sorted(failures.items())
    ]
    return [
        "# Paddle's own test files",
        f"Paddle {runs[0].environments[0].version}. [The manual](../docs/paddle-compat.md#against-paddles-harness) "
        "has the method and the causes.",
        table([*totals, *((f"checks: {state}", count) for state, count in counts.items())], "", "count"),
        "## Ops that are not clean",
        table(rows, "op", "failing cases", "symptoms"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", help="output folders of `optest run --paddle-compat`")
    print("\n\n".join(scoreboard([*map(file.read, parser.parse_args().results)])))
