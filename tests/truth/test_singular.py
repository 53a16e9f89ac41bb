"""Infinite and undefined values and slopes excuse themselves, and nothing beside them."""

import math

import numpy as np
import pytest

from optest import Bool, Float


@pytest.mark.parametrize("leak", [False, True])
def test_a_gradient_does_not_leak_into_masked_places(torch, custom, failures, leak):
    op = custom(lambda x, mask: x.masked_fill(mask, -math.inf), lambda g, x, mask: (g if leak else g * ~mask, None))
    args = Float((8, 16)), Bool((8, 16))
    assert bool(failures(op, args, reference=lambda x, mask: torch.where(mask, -math.inf, x), backend="torch")) == leak
    # A mask that is added does pass the gradient on, and either is right for it.
    assert not failures(op, args, reference=lambda x, mask: x + torch.where(mask, -math.inf, 0), backend="torch")


@pytest.mark.parametrize("factor", [1, 0, 1.01])
def test_huge_inputs_excuse_no_gradient(torch, tamper, failures, truth, factor):
    def softmax(x):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    x, off = (torch.randn(8, 8) + torch.full((8, 8), -1e30).triu(1)).requires_grad_(), tamper(lambda g, _: g * factor)
    found = failures(lambda x: off(x).softmax(-1), x, probes=False, **truth(lambda x: x.softmax(-1), softmax))
    assert bool(found) == (factor != 1)


@pytest.mark.parametrize("value", [None, math.nan, math.inf, 7.0])
def test_an_infinite_slope_excuses_only_itself(torch, custom, outcome, truth, value):
    op = custom(torch.sqrt, lambda g, x: (g / (2 * x.sqrt())).masked_fill((x > 4.5) & (value is not None), value or 0))
    x = torch.arange(6.0, requires_grad=True)
    record = outcome(op, x, probes=False, **truth(lambda x: x**0.5, np.sqrt))[-1]
    if value is None:
        assert (record.status, record.judged, record.excused) == ("passed", 5, {"infinite or undefined slope": 1})
    else:
        assert record.status == "failed" and record.worst["index"] == [5]


@pytest.mark.parametrize("factor", [1, 1.01, math.nan])
def test_an_undefined_output_excuses_only_itself(torch, custom, failures, truth, factor):
    op = custom(torch.sqrt, lambda g, x: (g / (2 * x.sqrt()) * torch.tensor([1, factor, 1, 1]),))
    x = torch.tensor([-1, 1, 2, 3.5], dtype=torch.float64, requires_grad=True)
    found = failures(op, x, **truth(torch.sqrt, np.sqrt), probes=False)
    assert [record.worst["index"] for record in found] == [[1]] * (factor != 1)


@pytest.mark.parametrize("factor", [1, 1.01, math.nan])
def test_an_undefined_output_excuses_only_itself_at_order_2(torch, custom, tamper, failures, factor):
    skewed = tamper(lambda g, _: g * torch.tensor([1, factor], dtype=g.dtype))
    same = custom(torch.clone, lambda g, _: skewed(g))
    x, y = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([-3.1, 2], [7.4, 1.3]))
    found = failures(lambda x, y: same(x**y), (x, y), order=2, probes=False)
    assert [(x.order, x.worst["name"], x.worst["index"]) for x in found] == [(2, "out_grad", [1])] * (factor != 1)


@pytest.mark.parametrize("factor", [1, 1.01, math.nan])
def test_a_pole_excuses_only_itself(torch, custom, failures, truth, factor):
    op = custom(torch.log, lambda g, x: (g / x * torch.tensor([1, factor, 1, 1]),))
    x = torch.tensor([0, 1, 2, 3.5], dtype=torch.float64, requires_grad=True)
    found = failures(op, x, **truth(torch.log, np.log), probes=False)
    assert [record.worst["index"] for record in found] == [[1]] * (factor != 1)


@pytest.mark.parametrize("at_jump", [0.0, 1e6, math.nan])
def test_a_jump_excuses_any_gradient_but_nan(torch, custom, failures, at_jump):
    def forward(x):
        return torch.where(x > 0, x.log(), 0)

    op = custom(forward, lambda g, x: torch.where(x > 0, g / x, at_jump))
    found = failures(op, torch.tensor([0, 1, 2.5], requires_grad=True), probes=False)
    assert [record.worst["index"] for record in found] == [[0]] * math.isnan(at_jump)


@pytest.mark.parametrize("factor", [1, 1.01])
def test_a_numpy_reference_allows_nan_where_no_slope_exists(torch, custom, failures, factor):
    def backward(gradient, x, y):
        return factor * gradient * y / (x * x + y * y), -gradient * x / (x * x + y * y)

    args = [torch.tensor([0, 1, value], requires_grad=True) for value in (2.5, -0.5)]
    found = failures(custom(torch.atan2, backward), args, reference=np.arctan2, reference_backend="numpy", probes=False)
    assert [record.wrong["count"] for record in found] == [2] * (factor != 1)


@pytest.mark.parametrize("is_guarded", [True, False])
def test_nan_that_a_constant_input_keeps_beside_the_point_is_no_undefined_slope(torch, failures, is_guarded):
    def composition(x, w):
        divisor = torch.where(w != 0, w, 1) if is_guarded else w
        return torch.where(w != 0, x.sin() * x / divisor, x.cos() * 2).tanh().exp().sum(-1)

    x, w = torch.randn(4, 6, dtype=torch.float64, requires_grad=True), torch.randn(4, 6, dtype=torch.float64)
    found = failures(composition, (x, w), probes=["zeros"])
    assert [record.symptom for record in found] == ["nonfinite"] * (not is_guarded)
