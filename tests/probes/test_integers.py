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


@pytest.mark.parametrize(
    ("x", "values"),
    [
        (X, OFFSETS),
        (X[:6], np.arange(7)),
        (X, np.repeat([0, 1, 4], [7, 9, 8])),
        (X[:12].reshape(2, 6, 4), np.array([[0, 2, 5, 5, 6], [0, 3, 5, 6, 6]])),
        (X[:12].reshape(2, 6, 4), np.array([[0, 0, 1, 1, 1, 3], [0, 0, 0, 1, 1, 2]])),
    ],
    ids=["offsets", "offsets of single rows", "sorted", "offsets in rows", "sorted rows"],
)
def test_no_call_of_any_kind_gets_sorted_integers_out_of_order(torch, failures, x, values):
    """Without a reference, the op itself gets the inputs that are only tried, and a native one would crash."""
    are_offsets, seen = values.max() == x.shape[-2], []

    def op(x, index):
        seen.append(bool((index.diff() >= 0).all()) and not (are_offsets and index.max() > x.shape[-2]))
        return x * (index.double() * torch.arange(index.shape[-1])).sum()

    assert not failures(op, (torch.tensor(x, requires_grad=True), torch.tensor(values)), probes=["integers", "rows"])
    assert all(seen)


def test_without_a_reference_no_table_is_cut_below_its_indices(torch, failures):
    seen = []

    def op(table, index):
        seen.append(int(index.max()) < table.shape[1])
        return table.gather(1, index[..., None].expand(-1, -1, 2))

    args = torch.randn(2, 3, 2, dtype=torch.float64, requires_grad=True), torch.tensor([[1, 0, 0, 1], [2, 0, 2, 1]])
    assert not failures(op, args, probes=["rows"])
    assert all(seen)


@pytest.mark.parametrize("shape", [(24,), (2, 12)])
def test_sorted_repeats_reach_a_sum_and_not_a_store(failures, shape):
    def op(combine, order=slice(None)):
        def scatter(x, index):
            out = np.zeros((*index.shape[:-1], 100))
            for at in list(np.ndindex(index.shape))[order]:
                out[(*at[:-1], index[at])] = combine(out[(*at[:-1], index[at])], x[at])
            return out

        return scatter

    def store(old, new):
        return new

    args = X[:, 0].reshape(shape), np.broadcast_to(np.arange(shape[-1]), shape).copy()
    options = {"order": 0, "probes": ["repeats"]}
    assert not failures(op(store, slice(None, None, -1)), args, reference=op(store), **options)
    assert failures(op(store), args, reference=op(np.add), **options)


def test_integers_of_a_square_matrix_of_floats_keep_its_width():
    seen = set()

    def op(x, index):
        seen.add((x.shape, index.shape))
        return x * index

    optest.check(op, (X[:4], np.tile([0, 1, 1, 0], (4, 1)) * 7), reference=np.multiply, order=0, probes=["one_row"])
    assert seen == {((4, 4), (4, 4)), ((1, 4), (1, 4))}
