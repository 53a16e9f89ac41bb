"""Properties of the error model, over drawn programs and inputs. Every run draws the same."""

from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import optest
from optest.arrays import on_host
from optest.judge import Expected, compare, verdict_of
from optest.truth.allowance import Allowances
from optest.truth.limits import EFFORTS
from optest.truth.perturb import Perturbed

torch = pytest.importorskip("torch")

STEPS = {
    "product": lambda x, y: x * y,
    "difference": lambda x, y: 1.1 * x - 0.9 * y,
    "gate": lambda x, y: x.sigmoid() * y,
    "tanh": lambda x, y: x.tanh(),
    "centred": lambda x, y: x - x.mean(-1, keepdim=True),
    "normalised": lambda x, y: x * (x.square().mean(-1, keepdim=True) + 1e-3).rsqrt(),
    "softmax": lambda x, y: x.softmax(-1),
    "mixed": lambda x, y: x @ y.T @ y / y.shape[-1],
    "running sum": lambda x, y: x.cumsum(-1),
}
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
programs = st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4)
seeds, precisions = st.integers(0, 2**16), st.sampled_from(["bfloat16", "float16", "float32"])


def function(names, inside=None):
    def run(x, y):
        result, other = x.to(inside or x.dtype), y.to(inside or y.dtype)
        for name in names:
            result = STEPS[name](result, other)
        return (result + other).to(x.dtype)

    return run


def tensors(seed, dtype):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(8, 24, generator=generator).to(getattr(torch, dtype)).requires_grad_() for _ in "xy"]


def statuses(kernel, reference, args, **options):
    try:
        records = optest.check(kernel, args, reference=reference, probes=False, **options)
    except optest.CheckError as error:
        records = error.records
    return {record.status for record in records}


@quick
@given(programs, seeds, precisions)
def test_a_correctly_rounded_result_always_passes(names, seed, dtype):
    kernel, reference = function(names, torch.float64), function(names, torch.float32)
    once = optest.Tolerance(rounds="once")
    assert statuses(kernel, reference, tensors(seed, dtype), tolerance=once) == {"passed"}


@quick
@given(programs, seeds, precisions)
def test_the_reference_run_unfused_never_fails(names, seed, dtype):
    found = statuses(function(names), function(names, torch.float32), tensors(seed, dtype))
    assert "passed" in found and found <= {"passed", "inconclusive"}


@quick
@given(programs, seeds, precisions, st.integers(0, 1))
def test_what_passes_with_little_effort_passes_with_all(allowances, names, seed, dtype, order):
    found, standard = allowances(function(names, torch.float32), tensors(seed, dtype), order)
    *shortcuts, full = (found.arrays(standard, effort) for effort in range(len(EFFORTS)))
    for shortcut in shortcuts:
        for early, late in zip(shortcut, full, strict=True):
            assert (early.allowed <= late.allowed).all() and not early.excused
            assert np.less_equal(early.statistics.limits, late.statistics.limits).all()
    assert (shortcuts[0][0].allowed < full[0].allowed).any()


class Elsewhere(Perturbed):
    """Hands out the arrays of another library, as a device would."""

    def __init__(self, host, convert):
        super().__init__(host.program, host.point, host.order, list(map(convert, host.values)))
        for name in ("under_noise", "unfused", "on_ordinary_inputs"):
            setattr(self, name, partial(lambda run, *args: list(map(convert, run(*args) or ())), getattr(host, name)))


@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
@pytest.mark.parametrize("fault", [None, "bias", "element", "nan"])
def test_every_array_library_gives_the_same_verdict(allowances, library, fault):
    def convert(array):
        return pytest.importorskip(library).asarray(np.array(array))

    names, args = ["gate", "normalised"], tensors(0, "bfloat16")
    host, standard = allowances(function(names, torch.float32), args)
    actual = function(names)(*args).detach().double().numpy() * (1.01 if fault == "bias" else 1)
    actual[3, 4] += {"element": 1, "nan": np.nan}.get(fault, 0)
    here, there = (
        compare([put(actual)], Expected(each.arrays(standard, 5)))
        for each, put in ((host, np.asarray), (Allowances(Elsewhere(host.perturbed, convert)), convert))
    )
    assert not isinstance(there.shares[0], np.ndarray) and here.passes == (fault is None)
    np.testing.assert_allclose(on_host(there.shares[0]), here.shares[0])
    one, other = verdict_of(here), verdict_of(there)
    assert (one.status, one.message, one.accuracy) == (other.status, other.message, other.accuracy)
