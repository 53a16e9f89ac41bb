"""The rounding of the reference's own steps reaches the elements that they compute, and no others."""

import math

import numpy as np
import pytest

from optest import Float, Tolerance

NUMPY = {"reference_backend": "numpy"}


def statuses(records, **fields):
    return {x.status for x in records if all(getattr(x, name) == value for name, value in fields.items())}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fill", [-1e4, -1e9, -math.inf])
@pytest.mark.parametrize("error", [0, 2e-4])
def test_a_mask_does_not_loosen_its_neighbours(torch, failures, dtype, fill, error):
    found = failures(
        lambda x, mask: (x * 2.0**-12 + error).masked_fill(mask, fill),
        (Float((8, 16), dtype=dtype), torch.rand(8, 16) < 0.8),
        reference=lambda x, mask: np.where(mask, fill, x / 4096),
        probes=False,
        **NUMPY,
    )
    assert bool(found) == bool(error)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("factor", [1, 1.5])
def test_a_large_row_does_not_loosen_a_small_one(torch, failures, dtype, factor):
    x = (torch.randn(6, 40) * torch.tensor([1e6, 1e3, 1, 1, 1, 1e-6])[:, None]).to(getattr(torch, dtype))
    factors = torch.tensor([1, 1, 1, 1, 1, factor])[:, None]
    found = failures(lambda x: (x * 3 * factors).to(x.dtype), x, reference=lambda x: 3 * x, order=0, probes=False)
    assert [record.worst["index"][0] for record in found] == [5] * (factor != 1)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("factor", [1, 1.3])
def test_cancellation_in_flash_attention_is_allowed_and_no_more(torch, tamper, outcome, dtype, factor):
    special = pytest.importorskip("scipy.special")
    off = tamper(lambda g, _: g * factor)
    records = outcome(
        lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(off(q), k, v),
        [Float((1, 2, 8, 16), dtype=dtype)] * 3,
        reference=lambda q, k, v: special.softmax(q @ k.swapaxes(-1, -2) / 4, -1) @ v,
        backend="torch",
        probes=["wide_range", "large"] if factor == 1 else False,
        **NUMPY,
    )
    assert statuses(records, order=1) == {"passed" if factor == 1 else "failed"}
    assert "a trace of the reference" in records[-1].oracle


@pytest.mark.parametrize("lost", [0, 1])
def test_partial_sums_may_round_but_lose_no_term(torch, failures, lost):
    x = (torch.randn(20_000) + 1000) * torch.tensor([1, -1]).repeat(10_000)

    def in_two_lanes(x):
        # Each lane adds terms of one sign. This one errs by three roundings of its result.
        return x[2 * lost :: 2].sum() + 3 + x[1::2].sum()

    assert bool(failures(in_two_lanes, x, reference=lambda x: x.sum(), order=0, probes=False)) == bool(lost)


@pytest.mark.parametrize("shift", [0, 1e-3])
def test_an_interpolation_has_the_rounding_of_its_positions(torch, normal, failures, shift):
    resize = torch.nn.functional.interpolate

    def resample(x):
        return resize(x.lerp(x.roll(1, -1), shift)[:, :, None], size=(1, 97), mode="bilinear")[:, :, 0]

    x = normal(1, 4 if shift else 4096, 224, dtype="float32", grad=True)
    found = failures(resample, x, reference=lambda x: resize(x, size=97, mode="linear"), probes=False)
    assert {record.order for record in found} == ({0, 1} if shift else set())


@pytest.mark.parametrize("reference", ["torch", "numpy"])
@pytest.mark.parametrize("error", [0, 1e-4])
def test_a_logsumexp_is_rounded_at_the_size_of_its_own_line(torch, normal, failures, reference, error):
    def in_numpy(x):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def kernel(x):
        result = (x - x.logsumexp(-1, keepdim=True)).exp()
        result[0] *= 1 + error
        return result

    x = normal(16, 8, dtype="float32") + 2000 * (torch.arange(16) > 0)[:, None]
    options = {"reference": in_numpy, **NUMPY} if reference == "numpy" else {"reference": lambda x: x.softmax(-1)}
    found = failures(kernel, x, order=0, probes=False, **options)
    assert [record.worst["index"][0] for record in found] == ([0] if error else [])


LAYERS = {
    "layer norm": lambda F, x: F.layer_norm(x, x.shape[-1:], x[0, 0], x[0, 1]),
    "group norm": lambda F, x: F.group_norm(x, 2),
    "batch norm": lambda F, x: F.batch_norm(x, None, None, training=True),
    "rms norm": lambda F, x: F.rms_norm(x, x.shape[-1:], eps=1e-6),
    "gates": lambda F, x: F.gelu(x) * F.silu(x) + F.mish(x) + F.glu(x).sum(),
    "softmax": lambda F, x: x.softmax(-1) + x.log_softmax(1) + x.logsumexp(0),
    "attention": lambda F, x: F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True),
    "convolution": lambda F, x: F.avg_pool1d(F.conv1d(x, x[..., :3]), 2),
    "loss": lambda F, x: F.cross_entropy(x[0], x[1].argmax(-1)),
    "writes": lambda F, x: x.clone().mul_(x).index_add_(0, x[:, 0, :2].argmax(-1), x),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("inside", ["float32", "bfloat16"])
def test_the_steps_of_common_layers_are_seen(torch, normal, allowances, layer, inside):
    """Otherwise the whole reference counts as one step, and the check is blunter without a word."""

    def reference(x):
        return LAYERS[layer](torch.nn.functional, x.to(getattr(torch, inside))).to(x.dtype)

    found, _ = allowances(reference, normal(2, 4, 8, grad=True), order=1)
    assert found.perturbed._without_noise() is not None


@pytest.mark.parametrize("softmax", ["built in", "by hand", "in numpy"])
@pytest.mark.parametrize("factor", [1, 1.3])
def test_a_backward_may_keep_errors_that_cancel_in_the_reference(torch, normal, tamper, outcome, softmax, factor):
    """Flash attention takes the sum in a softmax's backward from its rounded output."""

    def reference(q, k, v):
        scores = q @ k.swapaxes(-1, -2) / 4
        if softmax == "built in":
            return scores.softmax(-1) @ v
        library = np if softmax == "in numpy" else torch
        weights = library.exp(scores - library.amax(scores, -1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    def kernel(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(tamper(lambda g, _: g * factor)(q), k, v)

    options = {"probes": factor == 1 and ["offset", "round_numbers"], **(NUMPY if softmax == "in numpy" else {})}
    records = outcome(kernel, [normal(1, 2, 12, 16, grad=True) for _ in "qkv"], reference=reference, **options)
    assert statuses(records, order=1) == {"passed" if factor == 1 else "failed"}


@pytest.mark.parametrize("factor", [1, 1.0002])
def test_the_gradient_of_a_filter_is_a_sum_over_all_positions(torch, tamper, failures, factor):
    off, convolve = tamper(lambda gradient, _: gradient * factor), torch.nn.functional.conv2d
    args = torch.randn(4, 32, 28, 28), torch.randn(32, 32, 3, 3, requires_grad=True)
    found = failures(
        lambda x, w: convolve(x, off(w), padding=1),
        args,
        reference=lambda x, w: convolve(x + 0, w, padding=1),
        probes=False,
    )
    assert bool(found) == (factor != 1)


@pytest.mark.parametrize("lost", [False, True])
def test_a_scatter_may_round_each_addition_but_not_lose_one(torch, normal, custom, failures, lost):
    def backward(gradient, table, ids):
        total = torch.zeros_like(table)
        for row, at in list(zip(gradient, ids, strict=True))[int(lost) :]:
            total[at] += row
        return total, None

    args, lookup = (normal(4, 256, grad=True), torch.arange(64) % 4), custom(lambda table, ids: table[ids], backward)
    options = {"reference": lambda table, ids: table[ids], "probes": False}
    assert bool(failures(lookup, args, **options)) == lost
    assert failures(
        lookup,
        args,
        tolerance=Tolerance(rounds="once", reason="fused"),
        **{**options, "reference": lambda table, ids: table.float()[ids].to(table.dtype)},
    )
