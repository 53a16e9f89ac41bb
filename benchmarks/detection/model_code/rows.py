"""Kernels that are right for the example's number of rows, and wrong for another."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import Op, fused, normal
from benchmarks.detection.model_code.pointers import rounded_up


def gate(x):
    return x[:, 0] * x[:, 1].sigmoid()


def gate_on_few_programs(x):
    return F.pad(gate(x[:1024]), (0, max(len(x) - 1024, 0)))


gating = Op("gate", normal((8, 2)), gate, lambda x: F.glu(x)[:, 0], order=0)
energy = fused("mean energy", normal((8, 6)), lambda x: x.square().sum(1).mean(), lambda x, dy: 2 * x * dy / len(x))


def scan(x, chunk, carries_all=True):
    chunks = F.pad(x, (0, 0, 0, -x.shape[1] % chunk)).unflatten(1, (-1, chunk)).cumsum(2)
    totals = F.pad(chunks[:, :-1, -1], (0, 0, 1, 0))
    carried = totals.cumsum(1) if carries_all else totals
    return (chunks + carried[:, :, None]).flatten(1, 2)[:, : x.shape[1]]


def scan_in_chunks(chunk):
    op = Op(
        f"scan in chunks of {chunk}", normal((2, 16, 2)), partial(scan, chunk=chunk), lambda x: x.cumsum(1), order=0
    )
    return op, partial(scan, chunk=chunk, carries_all=False)


short_scan, short_scan_forgetting = scan_in_chunks(64)
long_scan, long_scan_forgetting = scan_in_chunks(128)

ROWS = [
    gating.fault("the grid is capped at 1,024 programs, and none loops", gate_on_few_programs),
    gating.fault("the row's number has 16 bits", lambda x: gate(x[torch.arange(len(x)) % 2**16])),
    gating.fault("squeeze() also drops a batch of one", lambda x: gate(x)[:, None].squeeze()),
    energy.fault("the backward divides by whole tiles", backward=lambda x, dy: 2 * x * dy / rounded_up(len(x), 8)),
    short_scan.fault("only the previous chunk is carried", short_scan_forgetting),
    long_scan.fault(
        "only the previous chunk is carried", long_scan_forgetting, limit="only the first axis grows past 131"
    ),
]
