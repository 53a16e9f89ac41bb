"""An example's integers get repeats, empty segments and empty rows, but only where that is the same kind of input."""

from itertools import pairwise

import numpy as np
import pytest

import optest
from optest import Keep

RNG = np.random.default_rng(0)
X, OFFSETS = RNG.normal(size=(24, 4)), np.array([0, 7, 16, 24])


def add_rows(x, index):
    out = np.zeros((100, x.shape[1]))
    np.add.at(out, index, x)
    return out


def store_rows(x, index):
    out = np.zeros((100, x.shape[1]))
    out[index] = x
    return out


def seen_integers(args, reference):
    seen = set()

    def op(*inputs):
        seen.add(tuple(inputs[1].ravel().tolist()))
        return reference(*inputs)

    optest.check(op, args, reference=lambda *x: reference(*x), order=0, probes=["integers"])
    return seen - {tuple(args[1].ravel().tolist())}


def test_repeated_indices(told_apart, failures, shows):
    index = RNG.permutation(100)[:24]
    found = told_apart(store_rows, None, (X, index), "integers", reference=add_rows, order=0)
    assert found.probe == "repeats" and "optest.Keep(index)" in found.message and shows(found)
    assert not failures(store_rows, (X, Keep(index)), reference=add_rows, order=0)
    seen = seen_integers((X, index), add_rows)
    assert all(set(each) <= set(index) for each in seen) and (index.max(),) * 24 in seen


def test_no_store_is_held_to_the_winner_among_repeats(failures):
    index = RNG.permutation(100)[:24]
    assert not failures(lambda x, index: store_rows(x[::-1], index[::-1]), (X, index), reference=store_rows, order=0)
    assert failures(lambda x, index: store_rows(x[::-1], index), (X, index), reference=store_rows, order=0)


def segment_sums(x, offsets):
    return np.stack([x[start:end].sum(0) for start, end in pairwise(offsets)])


def test_an_empty_segment(told_apart):
    def wrong(x, offsets):
        return np.add.reduceat(x[: offsets[-1]], np.minimum(offsets[:-1], offsets[-1] - 1))

    found = told_apart(wrong, None, (X, OFFSETS), "integers", reference=segment_sums, order=0)
    assert found.probe == "empty_segment"


def test_rows_after_the_last_segment(told_apart):
    def wrong(x, offsets):
        return segment_sums(x, np.append(offsets[:-1], len(x)))

    found = told_apart(wrong, None, (X, OFFSETS), "integers", reference=segment_sums, order=0)
    assert found.probe == "unused_rows"


def test_offsets_stay_offsets_and_lengths_keep_their_sum():
    seen = seen_integers((X, OFFSETS), segment_sums)
    assert len(seen) == 5 and all(each[0] == 0 and sorted(each) == list(each) and each[-1] <= 24 for each in seen)
    seen = seen_integers((X, OFFSETS, 9), lambda x, offsets, longest: segment_sums(x, offsets))
    assert seen and all(np.diff(each).max() <= 9 for each in seen)
    seen = seen_integers((X, np.array([9, 7, 8])), lambda x, lengths: segment_sums(x, np.cumsum([0, *lengths])))
    assert len(seen) == 3 and all(sum(each) == 24 and 0 in each for each in seen)


def test_a_permutation_and_a_hint_that_the_reference_ignores_stay():
    assert not seen_integers((X, RNG.permutation(24)), lambda x, order: x[order])
    segments = np.repeat([0, 1, 2], np.diff(OFFSETS))
    assert not seen_integers((X, OFFSETS, segments), lambda x, offsets, segments: segment_sums(x, offsets))


@pytest.mark.parametrize("dtype", [bool, np.int32])
@pytest.mark.parametrize("counts", [(1, 4), (0, 3)])
def test_an_empty_and_a_full_row_of_a_mask(told_apart, dtype, counts):
    def op(x, mask, least=0, most=4):
        return (x * mask).sum(-1) + np.clip(mask.sum(-1), least, most)

    mask = np.tile([1, 0, 1, 0], (24, 1)).astype(dtype)
    found = told_apart(lambda x, mask: op(x, mask, *counts), None, (X, mask), "integers", reference=op, order=0)
    assert found.probe == "mask_rows"


@pytest.mark.parametrize(
    ("values", "holds"),
    [
        (np.argsort(RNG.random((24, 6)))[:, :2], lambda x: (x[:, 0] != x[:, 1]).all()),
        (np.flatnonzero(RNG.random(24) < 0.8), lambda x: (np.diff(x) > 0).all()),
        (np.eye(4, dtype=int)[RNG.integers(4, size=24)], lambda x: (x.sum(-1) == 1).all()),
        (np.concatenate([np.arange(10), np.arange(14)]), lambda x: ((np.diff(x) == 1) | (x[1:] == 0)).all()),
        ((RNG.random((24, 4)) < 0.5) * 1.0, lambda x: np.isin(x, (0, 1)).all()),
        ((RNG.random((24, 4)) < 0.5) * -1e9, lambda x: np.isin(x, (0, -1e9)).all()),
        (RNG.dirichlet(np.ones(4), 24), lambda x: np.allclose(x.sum(-1), 1)),
        (np.tri(24, dtype=bool), lambda x: np.array_equal(x[:-1], np.tri(len(x))[:-1])),
    ],
    ids="top_k nonzero one_hot packed_positions float_mask additive_mask probabilities causal".split(),
)
def test_an_op_may_rely_on_a_pattern_in_its_example_and_is_still_judged(failures, values, holds):
    def reference(x, y):
        return x * np.tanh(y.reshape(len(y), -1) + 1.0).sum(-1)[np.arange(len(x)) % len(y), None]

    def op(x, y, off=1.0):
        return reference(x, y) * (off if holds(y) else 2)

    options = {"reference": lambda *x: reference(*x), "order": 0}
    assert not failures(op, (X, values), **options)
    assert failures(lambda x, y: op(x, y, 1 + (x == 0).any()), (X, values), **options)
