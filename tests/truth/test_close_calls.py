"""Ops that choose by computed values, as the router of a mixture of experts does."""

import numpy as np
import pytest

import optest


def top_two(scores):
    """Of equal scores it takes the last."""
    values, places = scores.flip(-1).sort(descending=True, stable=True)
    return values[..., :2], scores.shape[-1] - 1 - places[..., :2]


SCORES = {"softmax": lambda x: x.float().softmax(-1), "sigmoid": lambda x: x.float().sigmoid()}


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("float16", "bfloat16"))]
)
@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
def test_a_router_passes_where_rounding_decides_its_choice(torch, scores, dtype):
    x = torch.randn(64, 8, dtype=getattr(torch, dtype), requires_grad=True)
    optest.check(lambda x: top_two(scores(x)), x, reference=lambda x: tuple(scores(x).topk(2)), routes=["jvp"])


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_dense_weights_pass_where_a_whole_row_is_undecided(torch, dtype):
    def dense(x, choose):
        values, places = choose(x.float().softmax(-1))
        return torch.zeros_like(x).scatter(-1, places, (values / values.sum(-1, keepdim=True)).to(x.dtype))

    x = torch.randn(64, 64, dtype=getattr(torch, dtype), requires_grad=True)
    optest.check(lambda x: dense(x, top_two), x, reference=lambda x: dense(x, lambda p: p.topk(2)))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("scores", [lambda x: x, lambda x: x.softmax(-1)], ids=["inputs", "computed"])
@pytest.mark.parametrize(("kept", "is_right"), [([0, 1, 0], True), ([1, 1, 0], False), ([0, 0, 1], False)])
def test_a_mask_keeps_either_of_two_tied_values_but_not_both(torch, failures, dtype, scores, kept, is_right):
    def reference(x):
        return torch.zeros_like(x).scatter(-1, scores(x).argmax(-1, keepdim=True), 1)

    x = torch.tensor([[2, 2, 1]], dtype=getattr(torch, dtype))
    found = failures(lambda x: x.new_tensor([kept]), x, reference=reference, order=0, probes=False)
    assert (not found) == is_right


def close_calls(torch):
    """In the first row float32 cannot tell the scores apart. In the second it can."""
    return torch.tensor([[1e-9, 3e-9, 2e-9], [1e-3, 3e-3, 2e-3]], requires_grad=True)


@pytest.mark.parametrize(("row", "is_right"), [(0, True), (1, False)])
def test_another_index_passes_only_in_a_close_call(torch, failures, row, is_right):
    def kernel(x):
        return x.argmax(-1).index_fill(0, torch.tensor(row), 2)

    found = failures(kernel, close_calls(torch), reference=lambda x: x.softmax(-1).argmax(-1), order=0, probes=False)
    assert (not found) == is_right


@pytest.mark.parametrize(
    ("row", "change", "is_right"),
    [
        (0, lambda g: g.roll(1), True),
        (1, lambda g: g.roll(1), False),
        (0, lambda g: 100 * g, False),
        (0, lambda g: g * np.nan, False),
    ],
)
def test_a_gradient_may_only_follow_another_choice_in_a_close_call(torch, failures, tamper, row, change, is_right):
    def spoil(gradient, _):
        gradient[row] = change(gradient[row])
        return gradient

    def kernel(x):
        return tamper(spoil)(x).gather(1, x.argmax(-1, keepdim=True))[:, 0].sigmoid()

    found = failures(kernel, close_calls(torch), reference=lambda x: x.sigmoid().max(-1).values, probes=False)
    assert (not found) == is_right


def test_inputs_that_are_nearly_equal_are_no_close_call(torch, failures, tamper):
    x = torch.tensor([[1.0, 1 + 2**-7]], dtype=torch.bfloat16, requires_grad=True)
    swapped = tamper(lambda gradient, _: gradient.flip(-1))
    assert failures(lambda x: swapped(x).amax(-1), x, reference=lambda x: x.flip(-1).max(-1).values, probes=False)


def test_a_fault_on_tiny_inputs_is_seen_beside_an_undecided_row(torch, failures, tamper):
    def router(x):
        return x.softmax(-1).topk(2).values

    blown = tamper(lambda gradient, x: gradient * torch.where(x.abs() < 1e-6, 100, 1))
    x = torch.randn(16, 8, requires_grad=True)
    assert "tiny" in {record.probe for record in failures(lambda x: router(blown(x)), x, reference=router)}


@pytest.mark.parametrize(("threshold", "is_right"), [(0.5, True), (0.501, False)])
def test_a_comparison_that_rounding_decides(torch, failures, threshold, is_right):
    x = torch.tensor([1e-9, -1e-9, 1e-3, 1.0], requires_grad=True)

    def gate(threshold):
        return lambda x: (x.sigmoid() > threshold) * (x + 1)

    assert (not failures(gate(threshold), x, reference=gate(0.5), probes=False)) == is_right


@pytest.mark.parametrize("framework", ["numpy", pytest.param("jax", marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_right", [True, False])
def test_references_in_other_frameworks(failures, framework, is_right):
    jax = pytest.importorskip("jax")

    def router(x, library, rank=-1):
        scores = 1 / (1 + library.exp(-x))
        places = library.argsort(scores, -1)[:, rank]
        return library.take_along_axis(scores, places[:, None], -1), places

    x = jax.numpy.asarray(np.random.default_rng(0).normal(size=(16, 8)), "float32")
    found = failures(
        lambda x: router(x, jax.numpy, -1 if is_right else -2),
        x,
        reference=lambda x: router(x, np if framework == "numpy" else jax.numpy),
        reference_backend=framework,
        probes=["tiny", "wide_range"],
    )
    assert (not found) == is_right, found[0].message


@pytest.mark.parametrize(("stray", "is_right"), [(0.0, True), (1e-9, False)])
def test_scores_that_underflow_before_they_are_normalised(torch, failures, tamper, stray, is_right):
    def router(x, bias):
        scores = x.sigmoid()
        chosen = scores.gather(1, (scores + bias).topk(4).indices)
        return chosen / (chosen.sum(-1, keepdim=True) + 1e-20)

    leaky = tamper(lambda gradient, x: gradient + stray * (x < -50).all())
    arguments = torch.randn(16, 64, requires_grad=True), torch.randn(64) / 10
    found = failures(lambda x, bias: router(leaky(x), bias), arguments, reference=router, probes=["large"])
    assert (not found) == is_right


@pytest.mark.parametrize("spoil", [None, "repeat", "swap"])
def test_tied_indices_come_in_any_order_but_each_once(torch, failures, spoil):
    def argsort(x):
        order = x.shape[-1] - 1 - x.flip(-1).argsort(stable=True)
        return {None: order, "repeat": order[[1, 1, 2, 3, 4, 5]], "swap": order[[0, 1, 3, 2, 4, 5]]}[spoil]

    x = torch.tensor([1.0, 2, 1, 2, 1, 2])
    assert bool(failures(argsort, x, reference=lambda x: x.argsort(stable=True), order=0, probes=False)) == bool(spoil)
