"""Hand-derived values and error messages of the reductions, scans, products, normalisations and losses."""

import math

import numpy as np
import pytest

from optest import prim

INF = math.inf


def pulled(function, inputs, cotangent):
    out, pull = prim.vjp(function, *(np.array(x, float) for x in inputs))
    return out, *pull(np.array(cotangent, float))


# The function, its inputs, the cotangent, and then the result and each gradient.
VALUES = {
    "max shares a tie": (lambda x: prim.max(x), [[3, 1, 3]], 4, 3, [2, 0, 2]),
    "prod at one zero": (lambda x: prim.prod(x), [[0, 3, 2]], 1, 0, [6, 0, 0]),
    "prod at two zeros": (lambda x: prim.prod(x), [[0, 3, 0]], 1, 0, [0, 0, 0]),
    "prod that underflows": (lambda x: prim.prod(x), [[1e-200, 2e-200]], 1, 0, [2e-200, 1e-200]),
    "var far from zero": (lambda x: prim.var(x), [[1e9, 1e9 + 2]], 1, 2, [-2, 2]),
    "logsumexp past overflow": (lambda x: prim.logsumexp(x), [[800, 800, -INF]], 2, 800 + math.log(2), [1, 1, 0]),
    "cumprod at a zero": (lambda x: prim.cumprod(x), [[2, 0, 5]], [1, 1, 1], [2, 0, 0], [1, 12, 0]),
    "cumsum of a scalar": (lambda x: prim.cumsum(x, 0), [3], 2, 3, 2),
    "cumprod of a scalar": (lambda x: prim.cumprod(x, -1), [3], 2, 3, 2),
    "logcumsumexp of masked terms": (
        lambda x: prim.logcumsumexp(x),
        [[-INF, -INF, 0, 0]],
        [0, 0, 1, -4],
        [-INF, -INF, 0, math.log(2)],
        [0, 0, -1, -2],
    ),
    "topk takes the first of a tie": (lambda x: prim.topk(x, 2)[0], [[1, 5, 1]], [2, 3], [5, 1], [3, 2, 0]),
    "topk of none": (lambda x: prim.topk(x, 0)[0], [[1, 5]], [], [], [0, 0]),
    "kthvalue of a scalar": (lambda x: prim.kthvalue(x, 1)[0], [4], 2, 4, 2),
    "softmax of masked terms": (prim.softmax, [[0, -INF, 0]], [4, 9, 0], [0.5, 0, 0.5], [1, 0, -1]),
    "linear without bias": (prim.linear_v2, [[1, 2], [[3], [4]]], [2], [11], [6, 8], [[2], [4]]),
    "addmm ignores NaN at beta 0": (
        lambda *inputs: prim.addmm(*inputs, beta=0),
        [[math.nan], [[2]], [[3]]],
        [[1]],
        [[6]],
        [0],
        [[3]],
        [[2]],
    ),
    "kron of a scalar": (prim.kron, [2, [3, 4]], [1, 1], [6, 8], 7, [2, 2]),
    "batch_norm reaches given statistics": (
        lambda *inputs: prim.batch_norm(*inputs, epsilon=0),
        [[[5]], [1], [4]],
        [[1]],
        [[2]],
        [[0.5]],
        [-0.5],
        [-0.25],
    ),
    "bce_loss at the ends": (
        prim.bce_loss,
        [[0, 1, 0], [0, 1, 1]],
        [1, 1, 1],
        [0, 0, 100],
        [1, -1, 0],
        [100, -100, 100],
    ),
    "kldiv_loss of a zero label": (prim.kldiv_loss, [[-INF, -2], [0, 1]], 2, 1, [0, -1], [0, 3]),
}


@pytest.mark.parametrize("name", VALUES)
def test_value_and_gradients(name, route):
    function, inputs, cotangent, *expected = VALUES[name]
    for actual, right in zip(pulled(function, inputs, cotangent), expected, strict=True):
        np.testing.assert_allclose(actual, np.array(right, float), rtol=1e-12, strict=True)


def test_descending_order_holds_for_unsigned_integers(route):
    values, positions = prim.argsort(np.array([0, 200, 0, 7], np.uint8), descending=True)
    assert values.tolist() == [200, 7, 0, 0] and positions.tolist() == [1, 3, 0, 2]


def test_the_seed_alone_decides_the_dropout_mask(route):
    ones = np.ones(400)
    out, gradient = pulled(lambda x: prim.dropout(x, 0.75, seed=3), [ones], ones)
    assert set(out) == {0, 4} and 70 < np.count_nonzero(out) < 130
    assert out.tolist() == gradient.tolist() == prim.dropout(ones, 0.75, seed=3).tolist()
    assert out.tolist() != prim.dropout(ones, 0.75, seed=4).tolist()


X = np.ones((2, 3))
ERRORS = {
    r"sum: axis=2 is not an axis": lambda: prim.sum(X, 2),
    r"mean: axis=\(0, -2\) names an axis twice": lambda: prim.mean(X, (0, -2)),
    r"amax: x of shape \(0, 3\) has no element along axis=0": lambda: prim.amax(X[:0], 0),
    r"reduce_as: target of shape \(2,\)": lambda: prim.reduce_as(X, np.ones(2)),
    r"softmax: x has dtype int64": lambda: prim.softmax(X.astype(np.int64)),
    r"cumsum: axis=-3": lambda: prim.cumsum(X, -3),
    r"topk: k=4 must be a whole number from 0 to 3": lambda: prim.topk(X, 4),
    r"kthvalue: k=0 must be a whole number from 1 to 3": lambda: prim.kthvalue(X, 0),
    r"matmul: x of shape \(2, 3\) and y of shape \(2, 3\) have no inner size": lambda: prim.matmul(X, X),
    r"bmm: .* must both have rank 3": lambda: prim.bmm(X, X.T),
    r"addmm: input of shape \(2, 3\) does not broadcast": lambda: prim.addmm(X, X, X.T),
    r"layer_norm: weight has shape \(2,\), where x needs \(3,\)": lambda: prim.layer_norm(X, np.ones(2)),
    r"group_norm: groups=2 does not divide the 3 channels": lambda: prim.group_norm(X, 2),
    r"batch_norm: mean=None needs training=True": lambda: prim.batch_norm(X),
    r"dropout: p=1.5 is not a probability": lambda: prim.dropout(X, 1.5),
    r"huber_loss: x has shape \(2, 3\) and label has shape \(3, 2\)": lambda: prim.huber_loss(X, X.T),
    r"kldiv_loss: reduction='all' is not one of": lambda: prim.kldiv_loss(X, X, "all"),
}


@pytest.mark.parametrize("message", ERRORS)
def test_wrong_argument_is_named(message, route):
    with pytest.raises(prim.OpError, match=message):
        ERRORS[message]()
