"""A check of 100 elements in float64 with the default probes, beside `gradcheck`, which has none."""

from functools import partial

import torch
from tabulate import tabulate

import optest

from . import tools
from .ops import OPS
from .timing import seconds


def report():
    rows = []
    for op in OPS:
        tensors = tuple(torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for x in op.arrays(100))
        alone = partial(optest.check, op.torch, tensors)
        with_reference = partial(alone, reference=op.numpy, reference_backend="numpy")
        peer = seconds(tools.gradcheck(op, 100))
        rows.append([op.name, peer * 1e3, seconds(with_reference) / peer, seconds(alone) / peer])
    headers = ["op", "gradcheck, ms", "optest with a reference, ratio", "with none, ratio"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))
