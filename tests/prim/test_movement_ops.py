"""The ops that move elements: values worked out by hand, and what they say to wrong arguments."""

import numpy as np
import pytest

from optest import prim

X = np.arange(6.0).reshape(2, 3)
ROW = np.array([1.0, 2.0, 3.0])


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("function", "out", "dy", "dx"),
    [
        (lambda x: prim.roll(x, 1), [3, 1, 2], [2, 3, 5], [3, 5, 2]),
        (lambda x: prim.tile(x, 2), [1, 2, 3, 1, 2, 3], [1, 2, 3, 4, 5, 6], [5, 7, 9]),
        (lambda x: prim.tile(x, 0), [], [], [0, 0, 0]),
        (lambda x: prim.slice(x, [0], [-2], [9]), [2, 3], [2, 3], [0, 2, 3]),
        (lambda x: prim.pad(x, [1, 0], 7), [7, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4]),
        (lambda x: prim.pad(x, [0, 3], mode="reflect"), [1, 2, 3, 2, 1, 2], [1, 2, 3, 4, 5, 6], [6, 12, 3]),
        (lambda x: prim.pad(x, [4, 0], mode="circular"), [3, 1, 2, 3, 1, 2, 3], [1, 2, 3, 4, 5, 6, 7], [7, 9, 12]),
        (lambda x: prim.gather(x, ints(-1, 2, 0)), [3, 3, 1], [2, 3, 5], [5, 0, 5]),
        (lambda x: prim.masked_select(x, np.array([True, False, True])), [1, 3], [2, 3], [2, 0, 3]),
        (lambda x: prim.masked_select(x, np.zeros(3, bool)), [], [], [0, 0, 0]),
        (lambda x: prim.scatter(ROW, ints(0, 1, -3), x), [3, 2, 3], [2, 3, 5], [0, 3, 2]),
        (lambda x: prim.scatter(ROW, ints(0, 1, -3), x, overwrite=False), [4, 2, 3], [2, 3, 5], [2, 3, 2]),
        (lambda x: prim.scatter_nd_add(x, np.zeros((2, 0), int), X), [4, 7, 10], [2, 3, 5], [2, 3, 5]),
        (lambda x: prim.index_put(ROW, [ints(2, 2, 0)], x), [3, 2, 2], [2, 3, 5], [0, 5, 2]),
        (lambda x: prim.index_put(np.zeros(4), [ints(1, 0, 1, 1) > 0], x), [1, 0, 2, 3], [1, 2, 3, 4], [1, 3, 4]),
        (lambda x: prim.index_put(x, [ints(1, 0, 1) > 0], 5, accumulate=True), [6, 2, 8], [2, 3, 5], [2, 3, 5]),
        (lambda x: prim.split(x, [1, -1])[1], [2, 3], [2, 3], [0, 2, 3]),
    ],
)
def test_values_and_gradients(route, function, out, dy, dx):
    result, pull = prim.vjp(function, ROW)
    assert result.tolist() == out
    assert pull(np.array(dy, float))[0].tolist() == dx


def test_an_infinite_cotangent_stays_where_it_is_routed(route):
    _, pull = prim.vjp(lambda x, value: prim.index_put(x, [ints(0, 0)], value), ROW, ROW[:2])
    assert [gradient.tolist() for gradient in pull(np.array([np.inf, 1, 1]))] == [[0, 1, 1], [0, np.inf]]


def test_unstack_takes_the_number_of_results_for_an_unknown_axis():
    with prim.composite_mode():
        program = prim.trace(lambda x: prim.unstack(x, num=2), (None, None))
    assert set(program.ops) <= set(prim.PRIMITIVES)
    assert [row.tolist() for row in program(X)] == X.tolist()
    with pytest.raises(prim.OpError, match="unstack: num=2 is not the size of axis 0, 3"):
        program(X.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prim.reshape(X, (4, -1)), r"reshape: shape=\(4, -1\)"),
        (lambda: prim.reshape(X, (2.0, 3)), r"reshape: shape=\(2.0, 3\)"),
        (lambda: prim.flatten(X, 1, 0), "flatten: start_axis=1 comes after stop_axis=0"),
        (lambda: prim.squeeze(X, 2), "squeeze: axis=2"),
        (lambda: prim.unsqueeze(X, -4), "unsqueeze: axis=-4"),
        (lambda: prim.transpose(X, (0, -2)), r"transpose: perm=\(0, -2\)"),
        (lambda: prim.expand(X, (-1, 2, 3)), r"expand: .* shape=\(-1, 2, 3\)"),
        (lambda: prim.tile(X, (1, -2)), r"tile: repeat_times=\(1, -2\)"),
        (lambda: prim.slice(X, [0], [0, 1], [1]), r"slice: axes=\[0\], starts=\[0, 1\]"),
        (lambda: prim.roll(X, (1, 2), 0), r"roll: shifts=\(1, 2\)"),
        (lambda: prim.pad(X, [1, 1]), r"pad: paddings=\[1, 1\]"),
        (lambda: prim.pad(ROW, [1, 1], mode="edge"), "pad: mode='edge'"),
        (lambda: prim.pad(ROW[:0], [1, 1], mode="reflect"), "pad: mode='reflect' has nothing to copy"),
        (lambda: prim.diag(X[None]), r"diag: x has shape \(1, 2, 3\)"),
        (lambda: prim.concat([]), "concat: x must be a list"),
        (lambda: prim.concat([X, X.T]), "concat: x has shapes .* axis=0"),
        (lambda: prim.stack([X, ROW]), "stack: x has shapes"),
        (lambda: prim.split(X, 2, 1), "split: num_or_sections=2 .* size 3"),
        (lambda: prim.split(X, [4, -1], 1), r"split: num_or_sections=\[4, -1\]"),
        (lambda: prim.unbind(X, 2), "unbind: axis=2"),
        (lambda: prim.meshgrid([X]), "meshgrid: x has shapes"),
        (lambda: prim.gather(X, ints(2)), "gather: index holds 2"),
        (lambda: prim.index_select(X, ints([0])), r"index_select: index has shape \(1, 1\)"),
        (lambda: prim.index_sample(X, ints([0], [-4])), "index_sample: index holds -4"),
        (lambda: prim.embedding(ints(0), X, 2), "embedding: padding_idx=2"),
        (lambda: prim.masked_select(X, X), "masked_select: mask has dtype float64"),
        (lambda: prim.scatter(X, ints(0), ROW), r"scatter: updates has shape \(3,\)"),
        (lambda: prim.scatter_nd_add(X, ints([0, 3]), ROW[:1]), "scatter_nd_add: index holds 3"),
        (lambda: prim.index_add(X, ints(0), 1, X), r"index_add: value has shape \(2, 3\)"),
        (lambda: prim.index_put(X, [ints(0), ints(5)], 1), r"index_put: indices\[1\] holds 5"),
        (lambda: prim.index_put(X, [X > 3], ROW), r"index_put: value has shape \(3,\)"),
        (lambda: prim.eye(-1), "eye: num_rows=-1"),
        (lambda: prim.full_like(X, "1"), "full_like: fill_value='1'"),
        (lambda: prim.one_hot(ints(0, 3), 3), "one_hot: x holds 3"),
    ],
)
def test_wrong_arguments_are_named(route, call, message):
    with pytest.raises(prim.OpError, match=message):
        call()
