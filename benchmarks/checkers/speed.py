"""CPU seconds for one check of a correct op."""

import math
from statistics import geometric_mean

from tabulate import tabulate

from . import tools
from .ops import OPS
from .timing import seconds

SIZES = (100, 6_000, 10**6)
# name: (tool, order, the largest size that it can finish, the optest column that it is compared with)
TOOLS = {
    "optest": (tools.optest, 1, math.inf, None),
    "gradcheck": (tools.gradcheck, 1, 6_000, "optest"),
    "fast gradcheck": (tools.fast_gradcheck, 1, math.inf, "optest"),
    "check_grads": (tools.jax_check_grads, 1, math.inf, "optest"),
    "optest, order 2": (tools.optest, 2, math.inf, None),
    "gradgradcheck": (tools.gradcheck, 2, 6_000, "optest, order 2"),
}


def report():
    rows, ratios = [], []
    for size in SIZES:
        able = {name: tool for name, tool in TOOLS.items() if size <= tool[2]}
        times = {name: [seconds(tool(op, size, order)) for op in OPS] for name, (tool, order, *_) in able.items()}
        for at, op in enumerate(OPS):
            assert all(tools.optest_record(op, size, order).status == "passed" for order in (1, 2))
            rows.append([f"{size:,}", op.name, *(times[name][at] * 1e3 if name in able else None for name in TOOLS)])
        ratios.append(
            [f"{size:,}"]
            + [
                geometric_mean(times[name]) / geometric_mean(times[ours]) if name in able else None
                for name, (*_, ours) in TOOLS.items()
                if ours
            ]
        )
    style = {"tablefmt": "github", "floatfmt": ",.1f", "missingval": "-"}
    print("Milliseconds for one float64 check\n")
    print(tabulate(rows, ["elements", "op", *TOOLS], **style))
    print("\nEach peer's time over optest's, as geometric means\n")
    print(
        tabulate(
            ratios, ["elements", *(name for name, tool in TOOLS.items() if tool[3])], **style | {"floatfmt": ",.2f"}
        )
    )
