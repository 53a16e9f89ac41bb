"""The RMS error and the signed mean show what is too small to fail any one element."""

from functools import partial

import pytest

from optest import Tolerance


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("factor", [1, 1.02, 0.98])
def test_a_bias_is_not_rounding(torch, custom, failures, order, factor):
    def scaled(x):
        return (x.float() * factor).to(x.dtype)

    op = custom(torch.clone, lambda g, _: scaled(g)) if order else scaled
    x = torch.randn(64, 128, dtype=torch.bfloat16, requires_grad=True)
    found = failures(
        lambda x: op(x.softmax(-1)), x, reference=lambda x: x.float().softmax(-1).to(x.dtype), probes=False, order=order
    )
    assert ["throughout" in record.message for record in found] == [True] * (factor != 1)


def test_an_accumulator_in_half_precision(torch, normal, told_apart):
    def product(a, b, kept_in=torch.float32):
        total = torch.zeros(len(a), b.shape[1])
        for left, right in zip(a.split(32, 1), b.split(32), strict=True):
            total = (total + left.float() @ right.float()).to(kept_in)
        return total.to(a.dtype)

    args = normal(16, 1024), normal(1024, 16)
    found = told_apart(partial(product, kept_in=torch.bfloat16), product, args, reference=torch.matmul, order=0)
    assert "times the error of unfused bfloat16" in found.message


@pytest.mark.parametrize("way", ["small", "low"])
def test_a_cast_that_rounds_one_way(torch, normal, told_apart, way):
    def cast(x):
        bits = x.view(torch.int32) + (65535 * (x < 0).int() if way == "low" else 0)
        return (bits & -65536).view(torch.float32).bfloat16()

    x = normal(64, 256, dtype="float32")
    found = told_apart(cast, torch.Tensor.bfloat16, x, reference=lambda x: x.to(torch.bfloat16), order=0)
    assert f"too {way} throughout" in found.message


def test_a_count_that_is_off_by_one(torch, normal, told_apart):
    def normalised(x, correction=0):
        variance, mean = torch.var_mean(x.float(), -1, correction=correction, keepdim=True)
        return ((x - mean) * (variance + 1e-5).rsqrt()).to(x.dtype)

    def reference(x):
        return torch.nn.functional.layer_norm(x.float(), x.shape[-1:]).to(x.dtype)

    found = told_apart(partial(normalised, correction=1), normalised, normal(64, 128, grad=True), reference=reference)
    assert "% too small throughout" in found.message


@pytest.mark.parametrize("loss", ["bias", "noise", "absolute"])
def test_the_override_that_a_failure_shows_accepts_it_and_no_gross_fault(torch, normal, failures, loss):
    def kernel(x, times=1):
        exact, noise = x.float().sin(), times * (1000 * x.float()).cos()
        lossy = {"bias": exact * (1 + 0.005 * times), "noise": exact * (1 + 0.02 * noise)}
        return lossy.get(loss, exact + 0.01 * noise).to(x.dtype)

    x, options = normal(64, 64), {"reference": torch.sin, "order": 0, "probes": False}
    (found,) = failures(kernel, x, **options)
    shown = eval(found.message.partition("this accepts it: ")[2].splitlines()[0], {"Tolerance": Tolerance})
    assert not failures(kernel, x, tolerance=shown, **options)
    assert failures(partial(kernel, times=20), x, tolerance=shown, **options)
