"""Any valid subgradient passes, and nothing else does."""

import numpy as np
import pytest

from optest import Float


def relu(x):
    return np.maximum(x, 0)


@pytest.mark.parametrize("low", [None, 0])
@pytest.mark.parametrize(
    ("slope", "valid"), [(0, True), (0.3, True), (1, True), (1.5, False), (-0.2, False), (np.nan, False)]
)
def test_relu_at_zero(run, make, slope, valid, low):
    def gradient(x, out_grad):
        return {"x": out_grad * np.where(x == 0, slope, x > 0).astype(x.dtype)}

    records = run(make(relu, gradient, inputs={"x": Float((4, 6), low)}))
    assert records.where(probe="base").statuses == {"passed"}
    if valid:
        assert not records.problems
    else:
        assert records.where(probe="zeros", order=1).statuses == {"failed"}


SHARES = {
    "even": (lambda winners: winners / winners.sum(-1, keepdims=True), True),
    "first": (lambda winners: winners & (winners.cumsum(-1) == 1), True),
    "all": (lambda winners: winners, False),
    "none": (lambda winners: winners * (winners.sum(-1, keepdims=True) == 1), False),
    "outside": (lambda winners: np.where(winners.cumsum(-1) == 1, winners.sum(-1, keepdims=True), -1) * winners, False),
}


@pytest.mark.parametrize("share", SHARES)
def test_tied_maxima(run, make, share):
    shares, valid = SHARES[share]

    def gradient(x, out, out_grad):
        return {"x": (shares(x == out[:, None]) * out_grad[:, None]).astype(x.dtype)}

    records = run(make(lambda x: x.max(-1), gradient))
    if valid:
        assert not records.problems
    else:
        assert records.where(probe="ties", order=1).statuses == {"failed"}


@pytest.mark.parametrize("size", [3, 7, 101])
def test_the_median_of_ties_has_slopes_that_neither_side_shows(run, make, size):
    def gradient(x, out_grad):
        middle = np.argsort(x, -1, kind="stable")[:, size // 2, None]
        return {"x": (np.arange(size) == middle) * out_grad[:, None]}

    case = make(lambda x: np.sort(x)[:, size // 2], gradient, inputs={"x": Float((2, size))})
    assert not run(case, probes=("base", "ties", "zeros", "zero_row", "round_numbers")).problems


@pytest.mark.parametrize("values", [Float((3, 9)), np.array([[0.5, 0.5 + 1e-7, 0.5 - 1e-7, 2.0]])])
@pytest.mark.parametrize("right", [True, False])
def test_sorting_with_ties_and_near_ties(run, make, values, right):
    def gradient(x, out_grad):
        order = np.argsort(x, -1, kind="stable")
        return {"x": np.take_along_axis(out_grad, order.argsort(-1) if right else order, -1)}

    records = run(make(lambda x: np.sort(x), gradient, inputs={"x": values}, dtypes=("float64",)))
    assert not records.problems if right else records.where(probe="base", order=1).statuses == {"failed"}


def test_indices_of_ties_may_differ_but_no_others(run, make):
    def first(x):
        return x.argmax(-1)

    records = run(make(lambda x: x.shape[-1] - 1 - x[:, ::-1].argmax(-1), reference=first))
    assert not records.problems and records.where(probe="ties").statuses == {"passed"}
    assert run(make(lambda x: abs(x).argmax(-1), reference=first)).where(probe="base").statuses == {"failed"}


@pytest.mark.parametrize("low", [None, 0])
@pytest.mark.parametrize("right", [True, False])
def test_a_zero_in_a_product_is_no_kink(run, make, right, low):
    def gradient(x, out, out_grad):
        others = np.where(np.eye(x.shape[-1], dtype=bool), 1, x[:, None, :]).prod(-1)
        return {"x": out_grad[:, None] * (others if right else others * (x != 0))}

    records = run(make(lambda x: x.prod(-1), gradient, inputs={"x": Float((4, 3), low)}), probes=("base", "one_zero"))
    assert {record.probe for record in records.failed} == (set() if right else {"one_zero"})


def test_an_infinite_slope_is_not_judged_but_its_neighbours_are(run, make):
    def case(factor):
        return make(
            lambda x: np.sqrt(x), lambda out, out_grad: {"x": out_grad / out * factor}, inputs={"x": Float(20, low=0)}
        )

    records = run(case(0.5))
    assert not records.problems
    assert records.where(probe="zeros", order=1, dtype="float64")[0].excused == {"infinite or undefined slope": 8}
    assert run(case(0.6)).where(probe="zeros", order=1).statuses == {"failed"}


def test_routes_may_choose_differently(run, make):
    case = make(
        relu, lambda x, out_grad: {"x": out_grad * (x > 0)}, composite=lambda x, out_grad: {"x": out_grad * (x >= 0)}
    )
    records = run(case, probes=("zeros",))
    assert not records.problems
    for record in records.where(route="composite", order=1):
        assert (record.judged, record.excused) == (15, {"kink": 9})


@pytest.mark.parametrize("right", [True, False])
def test_many_kinks_beside_the_point_do_not_hide_one_wrong_element(run, make, right):
    factors = np.ones(100_000)
    factors[777] += 0 if right else 1e-3

    def gradient(x, out_grad):
        return {"x": out_grad * np.sign(np.sin(40 * x)) * 40 * np.cos(40 * x) * factors}

    case = make(lambda x: abs(np.sin(40 * x)), gradient, inputs={"x": Float(100_000)}, dtypes=("float64",))
    (record,) = run(case, probes=("base",)).where(order=1)
    assert record.status == "passed" if right else record.worst["index"] == [777]


@pytest.mark.parametrize(("share", "valid"), [(1, True), (8, False)])
def test_the_least_magnitude_among_several_zeros(run, make, share, valid):
    def gradient(x, out, out_grad):
        winners = abs(x) == out[:, None]
        slopes = np.where(x == 0, share, np.sign(x)) * winners / winners.sum(-1, keepdims=True)
        return {"x": (slopes * out_grad[:, None]).astype(x.dtype)}

    records = run(make(lambda x: abs(x).min(-1), gradient), probes=("zeros", "zero_row"))
    assert not records.problems if valid else records.failed


def test_an_index_at_a_tie_must_be_one_of_the_tied(run, make):
    def sum_of_indices(x):
        return (np.arange(x.shape[-1]) * (x == x.max(-1, keepdims=True))).sum(-1)

    records = run(make(sum_of_indices, reference=lambda x: x.argmax(-1)))
    assert records.where(probe="base").statuses == {"passed"}
    assert records.where(probe="ties").statuses == {"failed"}


@pytest.mark.parametrize("axis", [0, 1])
def test_an_unstable_sort_passes(run, make, axis):
    def reversed_ties(x):
        return x.shape[axis] - 1 - np.flip(x, axis).argsort(axis, kind="stable")

    assert not run(make(reversed_ties, reference=lambda x: x.argsort(axis, kind="stable"))).problems


@pytest.mark.parametrize(("second", "valid"), [(1, True), (0, False)])
def test_order_two_follows_the_subgradient_that_order_one_chose(run, make, second, valid):
    def double(x, x_grad_grad):
        return {"x": 0 * x, "out_grad": x_grad_grad * np.where(x == 0, second, x > 0).astype(x.dtype)}

    records = run(make(relu, lambda x, out_grad: {"x": out_grad * (x >= 0)}, second=double), probes=("zeros",))
    assert records.where(order=2).statuses == {"passed" if valid else "failed"}
