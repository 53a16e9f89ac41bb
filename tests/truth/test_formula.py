"""A kernel may have another formula than its reference. What that allows stays with the elements that need it."""

import math
from functools import partial

import pytest


@pytest.mark.parametrize("error", [0, 1e-3])
def test_a_convolution_by_fft(torch, normal, failures, error):
    def by_fft(x, kernel):
        spectrum = torch.fft.rfft(x, 512) * torch.fft.rfft(kernel, 512)
        return torch.fft.irfft(spectrum, 512)[..., :256] + error * (torch.arange(256) == 0)

    def reference(x, kernel):
        padded = torch.nn.functional.pad(x, (255, 0))[None]
        return torch.nn.functional.conv1d(padded, kernel.flip(-1)[:, None], groups=len(x))[0]

    args = [normal(4, 256, dtype="float32", grad=True) for _ in range(2)]
    found = failures(by_fft, args, reference=reference, probes=["same_tensor"])
    assert {record.worst["index"][1] for record in found} == ({0} if error else set())


@pytest.mark.parametrize("leak", [0, 0.01])
def test_a_true_zero_may_hold_the_rounding_of_an_accumulator(torch, normal, tamper, failures, leak):
    leaky = tamper(lambda gradient, _: gradient + leak * (torch.arange(len(gradient)) == 0))

    def parallel(x, log_gate):
        total, causal = leaky(log_gate.float()).cumsum(0), torch.ones(len(x), len(x), dtype=torch.bool).tril()
        return ((total[:, None] - total).masked_fill(~causal, -math.inf).exp() @ x.float()).to(x.dtype)

    def reference(x, log_gate):
        states = [0]
        for row, gate in zip(x.float(), log_gate.float().exp(), strict=True):
            states.append(states[-1] * gate + row)
        return torch.stack(states[1:]).to(x.dtype)

    args = normal(8, 64, grad=True), (-normal(8).abs()).requires_grad_()
    for seed in 1, 2:
        found = failures(parallel, args, reference=reference, probes=["wide_range"], seed=seed)
        assert {(x.worst["name"], *x.worst["index"]) for x in found} == ({("log_gate", 0)} if leak else set())


@pytest.mark.parametrize("factor", [1.2, 1.5])
def test_one_small_element_among_many_does_not_get_the_allowance_of_its_row(torch, normal, told_apart, factor):
    def scaled(a, b, factor=1.0):
        sizes = torch.ones_like(a)
        sizes[5, 7] = 2.0**-6 * factor
        return (a * 1.1 - b * 0.9) * sizes

    a, b = normal(512, 256), normal(512, 256)
    a[5, 7], b[5, 7] = 1, -1
    found = told_apart(partial(scaled, factor=factor), partial(scaled), (a, b), reference=scaled, order=0)
    assert found.worst["index"] == [5, 7]


@pytest.mark.parametrize("error", [0, 1e-5])
def test_a_saturated_gradient_of_selected_elements_keeps_the_rounding_of_its_terms(torch, tamper, failures, error):
    def reference(x):
        top = x.softmax(-1).topk(2).values
        return top / top.sum(-1, keepdim=True)

    off = tamper(lambda gradient, x: gradient + error * (x > 90))
    for seed in range(4):
        x, options = torch.randn(16, 8, requires_grad=True), {"probes": ["large", "wide_range"], "seed": seed}
        assert bool(failures(lambda x: off(x).topk(2).values.softmax(-1), x, reference=reference, **options)) == bool(
            error
        )
        if error:
            break


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("order", [0, 1])
def test_one_huge_element_does_not_make_zeros_of_the_others(torch, custom, told_apart, dtype, order):
    def inverse(factor):
        def off(values, x):
            return values * torch.where(x == 0.5, factor, 1).to(x.dtype)

        return custom(torch.log, lambda g, x: off(g / x, x)) if order else lambda x: off(1 / x, x)

    x = torch.tensor([1e-20, 0.5, 0.7, 1, 1.5, 2], dtype=getattr(torch, dtype), requires_grad=bool(order))
    found = told_apart(inverse(1.1), inverse(1), x, reference=torch.log if order else torch.reciprocal, order=order)
    assert (found.order, found.worst["index"]) == (order, [1])


def test_one_huge_element_does_not_excuse_a_leak_into_a_true_zero(torch, custom, told_apart):
    def masked_log(leak):
        return custom(lambda x: x.log() * (x < 2), lambda g, x: g / x * (x < 2) + leak * (x > 2))

    x = torch.tensor([1e-7, 0.5, 0.7, 1, 1.5, 3], requires_grad=True)
    assert told_apart(masked_log(0.01), masked_log(0), x, reference=lambda x: x.log() * (x < 2)).worst["index"] == [5]
