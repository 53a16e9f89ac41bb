"""First-order gradients in float64 of a sample of PyTorch's op database: optest with its probes, and `gradcheck`."""

import time
import unittest
from contextlib import suppress

import torch
from torch.utils import _pytree as pytree

from optest.api.opinfo import database
from optest.api.runner import Runner, running
from optest.compat.pytorch import opinfo
from optest.results.options import Options

from .tools import Collector

EVERY, TEST = 16, "test_torch_float64_kernel_grad"


def gradcheck(entry, sample):
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    wanted = [at for at, leaf in enumerate(leaves) if getattr(leaf, "requires_grad", False)]

    def function(*tensors):
        given = dict(zip(wanted, tensors, strict=True))
        args, kwargs = pytree.tree_unflatten([given.get(at, leaf) for at, leaf in enumerate(leaves)], structure)
        return sample.output_process_fn_grad(entry.gradcheck_wrapper(entry.op, *args, **kwargs))

    # A sample that it cannot take costs it nothing.
    with suppress(Exception):
        torch.autograd.gradcheck(function, [leaves[at] for at in wanted], raise_exception=False)


def both(case):
    """The seconds of optest and of gradcheck, and how many samples optest took and gradcheck then got."""
    collector, entry = Collector(), database.find(case.opinfo)
    started = time.process_time()
    with running(Runner(Options(shrink=False, observer=collector))):
        case(TEST).run(unittest.TestResult())
    middle = time.process_time()
    judged = {record.variant for record in collector.records if record.status != "unsupported"}
    samples = enumerate(entry.sample_inputs_func(entry, "cpu", torch.float64, True))
    chosen = [sample for number, sample in samples if f"sample {number}" in judged]
    for sample in chosen:
        gradcheck(entry, sample)
    return middle - started, time.process_time() - middle, len(chosen)


def report():
    cases = [case for case in vars(opinfo).values() if getattr(case, TEST, None)]
    both(cases[1])
    ours, theirs, counts = zip(*map(both, cases[::EVERY]), strict=True)
    print(f"{len(ours)} entries, {sum(counts)} samples: optest {sum(ours):.1f} s, gradcheck {sum(theirs):.1f} s")
    print(f"optest is the faster on {sum(map(float.__lt__, ours, theirs))} entries")
