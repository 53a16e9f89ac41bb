"""Each probe makes what its name says, inside the declared constraints, and catches a fault that only it shows."""

import numpy as np
import pytest

from optest import Bool, Built, Float, Index
from optest.samples import probes
from optest.samples.sampler import Sampler
from optest.samples.signature import Signature


def sampler(inputs, dtype="float64", reference=lambda arrays: [np.zeros(())], seed=0):
    return Sampler(Signature(inputs), reference, dtype, (seed,))


def samples(sampler, probe=None):
    return [sample for name in ([probe] if probe else probes.NAMES) for sample in probes.PROBES[name](sampler)]


TRIGGERS = {
    "one_zero": lambda x: np.count_nonzero(x == 0) == 1,
    "zeros": lambda x: 1 < np.count_nonzero(x == 0) < x.size,
    "zero_row": lambda x: x.size > 6 and not x.any(-1).all() and x.any(),
    "ties": lambda x: x.size > 6 and x.all() and np.unique(x).size == 1,
    "round_numbers": lambda x: (x == 6).any(),
    "bounds": lambda x: (x == -2000).any(),
    "wide_range": lambda x: ((x > 7) & (x < 25)).sum() > 3,
    "large": lambda x: x.size > 6 and (x < -90).all(),
    "offset": lambda x: len(x) > 1 and x.size and x[0].min() > 90 and x[1].max() < -90,
    "tiny": lambda x: x.size and x.all() and (abs(x) < 1e-6).all(),
    "size_0": lambda x: x.size == 0,
    "size_1": lambda x: 1 in x.shape,
    "past_block": lambda x: x.shape[-1] % 128 == 1 and x.shape[-1] > 1,
    "whole_blocks": lambda x: x.shape[-1] > 1024 and x.shape[-1] % 256 == 0,
    "transposed": lambda x: x.flags.f_contiguous and not x.flags.c_contiguous,
    "strided": lambda x: x.size and x.strides[-1] == 2 * x.itemsize,
    "broadcast": lambda x: x.size and 0 in x.strides,
}


@pytest.mark.parametrize("probe", TRIGGERS)
def test_a_probe_finds_the_fault_that_needs_it(run, make, probe):
    def kernel(x):
        if TRIGGERS[probe](x):
            x.reshape(7, 11)
        return x * 2

    inputs = {"x": Float((4, 6), low=-2000 if probe == "bounds" else None)}
    records = run(make(kernel, reference=lambda x: x * 2, inputs=inputs))
    assert records.where(probe="base").statuses == {"passed"}
    assert records.where(probe=probe).statuses == {"failed"}


@pytest.mark.parametrize(("wrong", "failed"), [(0, set()), (1, {"identity"})])
def test_square_matrices_become_the_identity(run, make, wrong, failed):
    def kernel(x):
        return x * (2 + wrong * np.array_equal(x, [np.eye(3)] * 2))

    records = run(make(kernel, reference=lambda x: x * 2, inputs={"x": Float((2, 3, 3))}))
    assert records.where(probe="identity") and {record.probe for record in records.failed} == failed


def test_correct_code_passes_every_probe_that_applies(run, make):
    records = run(make(lambda x: x * 2, lambda out_grad: {"x": out_grad * 2}, inputs={"x": Float((4, 6), low=-2000)}))
    assert records.statuses == {"passed"}
    assert "indices (no input is an Index)" in records[0].notes[0]
    assert {record.probe for record in records} == set(probes.NAMES) - {
        "frozen_inputs",
        "same_tensor",
        "unused_output",
        "ties_across",
        "identity",
        "offset",
        "channels_last",
        "registration",
        "errors",
        *probes.OF_KERNELS - {"small", "many_rows", "poisoned", "padded", "far_apart", "updated_in_place"},
        *probes.GROUPS["indices"],
        *probes.GROUPS["extremes"],
    }


@pytest.mark.parametrize(
    ("probe", "gradient"),
    [
        ("transposed", lambda out_grad: {"x": 2 * out_grad.ravel("K").reshape(out_grad.shape)}),
        ("broadcast", lambda out_grad: {"x": 2 * out_grad * (0 not in out_grad.strides or not out_grad.size)}),
        ("zero_cotangent", lambda out_grad: {"x": 2 * out_grad * out_grad / out_grad}),
        ("unchanged", lambda out_grad: {"x": np.multiply(out_grad, 2, out=out_grad)}),
    ],
)
def test_cotangents_are_probed_too(run, make, probe, gradient):
    records = run(make(lambda x: x * 2, gradient))
    assert records.where(order=0).statuses == {"passed"}
    assert records.where(order=1, probe=probe).statuses == {"failed"}


def test_a_result_that_changes_between_runs(run, make):
    calls = iter(range(1000))
    records = run(make(lambda x: x + next(calls), reference=lambda x: x), probes=("repeatable",))
    assert {record.symptom for record in records} == {"unrepeatable"}


def test_index_patterns():
    source = sampler({"x": Float((3, 9)), "index": Index((3, 6), axis=1, negative=True)})
    adjacent, distant, same, negative = (samples(source, probe)[0].arrays[1] for probe in probes.GROUPS["indices"][:4])
    assert (adjacent[:, 0] % 9 == adjacent[:, 1] % 9).all() and (adjacent[:, 1] % 9 != adjacent[:, 2] % 9).all()
    assert (np.diff(distant % 9) != 0).all() and all(len(set(row % 9)) < 6 for row in distant)
    assert (np.diff(same % 9) == 0).all()
    assert (negative < 0).all() and {-9, -1} <= set(negative.flat)


def test_values_are_tied_across_inputs():
    (sample,) = samples(sampler({"x": Float(8), "y": Float(8, low=0)}), "ties_across")
    assert set(sample.arrays[0]) & set(sample.arrays[1])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("seed", range(3))
def test_every_sample_keeps_the_declared_constraints(dtype, seed):
    given = np.array([0.5, 1.5])
    inputs = {
        "x": Float((5, 3), 0.1, 0.7),
        "y": Float((5,), nonzero=True, distinct=True),
        "index": Index((4,), "y", unique=True),
        "mask": Bool((5, 3)),
        "odd": Built((3,), lambda rng, shape: 2.0 * rng.integers(9, size=shape) + 1),
        "given": given,
    }
    found = samples(sampler(inputs, dtype, seed=seed))
    assert len(found) > 20
    for sample in found:
        x, y, index, mask, odd, kept = (array.astype(np.complex128) for array in sample.arrays)
        assert not ((x.real < 0.1) | (x.real > 0.7)).any() and sample.arrays[0].dtype.name == dtype
        assert y.all() and np.unique(y).size == y.size
        assert np.unique(index).size == index.size and ((index.real >= 0) & (index.real < y.size)).all()
        assert x.shape == mask.shape == (*y.shape, *odd.shape)
        assert (odd.real % 2 == 1).all() and (kept == given).all()


def test_the_oracle_stays_inside_the_bounds(run, make):
    seen = []

    def reference(x):
        seen.extend((x.min(initial=1), x.max(initial=1)))
        return np.log(x)

    case = make(
        lambda x: np.log(x),
        lambda x, out_grad: {"x": out_grad / x},
        reference=reference,
        inputs={"x": Float(30, 0.5, 3)},
    )
    assert not run(case).problems
    assert (min(seen), max(seen)) == (0.5, 3)


def test_a_probe_does_not_apply_if_the_reference_rejects_it_or_overflows(run, make):
    records = run(make(lambda x: np.exp(x).max(-1), inputs={"x": Float(6, low=0)}, dtypes=("float16",)))
    assert not records.problems
    reasons = {record.probe: record.message for record in records.where(status="skipped")}
    assert "does not fit float16" in reasons["large"] and "the reference raised ValueError" in reasons["size_0"]


def test_a_size_is_not_shrunk_below_what_the_attributes_need(run, make):
    def top(x):
        assert x.shape[-1] >= 3
        return np.sort(x)[:, -3:]

    records = run(make(top, reference=lambda x: np.sort(x)[:, -3:]))
    assert not records.problems and records.where(probe="size_1")


def test_a_probe_that_is_turned_off_shows_its_reason(run, make):
    records = run(
        make(lambda x: x / x.size, reference=lambda x: x / 24, skip_probes={"shapes": "the kernel is fixed at 4 by 6"})
    )
    assert not records.problems
    assert {(r.probe, r.message) for r in records.where(status="skipped")} == {
        (probe, "the kernel is fixed at 4 by 6") for probe in ("size_0", "size_1", "past_block", "whole_blocks")
    }


def test_the_seed_and_nothing_else_chooses_the_values():
    first, again, other = (sampler({"x": Float(5)}, seed=seed) for seed in (1, 1, 2))
    samples(again)
    assert (samples(first, "large")[0].arrays[0] == samples(again, "large")[0].arrays[0]).all()
    assert (first.base.arrays[0] != other.base.arrays[0]).all()
