"""A reference's own error is not held against the op, and hides nothing beyond itself."""

import numpy as np
import pytest

NUMPY = {"reference_backend": "numpy"}


@pytest.mark.parametrize("sign", [1, -1])
def test_an_inexact_value_excuses_only_itself(torch, custom, failures, hide, sign):
    op = custom(lambda x: torch.nn.functional.logsigmoid(-x), lambda g, x: -sign * g * x.sigmoid())
    x = torch.tensor([-1, 0.3, 1, 2, 30], dtype=torch.float64, requires_grad=True)
    found = failures(op, x, reference=hide(lambda x: np.log(1 - 1 / (1 + np.exp(-x)))), probes=False, **NUMPY)
    assert [record.order for record in found] == [1] * (sign != 1)


@pytest.mark.parametrize(("factor", "status"), [(1, "inconclusive"), (1.05, "failed")])
def test_a_reference_that_rounds_to_float32_is_blamed_but_hides_nothing_gross(
    torch, tamper, outcome, hide, factor, status
):
    off, x = tamper(lambda g, _: g * factor), torch.randn(4, 24, requires_grad=True)
    reference = hide(lambda x: np.sin(x.astype(np.float32)).astype(np.float64))
    record = outcome(lambda x: off(x).sin(), x, reference=reference, probes=False, **NUMPY)[-1]
    assert record.status == status and ("the reference rounds to float32" in record.message) == (factor == 1)


@pytest.mark.parametrize("factor", [1, 1.001])
def test_stairs_in_a_small_output_excuse_only_their_own_height(torch, opaque, failures, factor):
    """The larger of two logits has a log-probability near 0, which moves in roundings of 1."""

    def op(x):
        out = x.log_softmax(-1)
        return out + (factor - 1) * (out - out.detach()) * (out > -1e-3)

    x = torch.stack([torch.linspace(8, 14, 200), torch.zeros(200)], 1).double().requires_grad_()
    reference = opaque(lambda x: torch.tensor(x).log_softmax(-1).numpy())
    found = failures(op, x, reference=reference, routes=["jvp"], probes=False, **NUMPY)
    assert ("jvp" in {record.route for record in found}, bool(found)) == (factor != 1,) * 2


@pytest.mark.parametrize("factor", [1, 1.01])
def test_a_float64_reference_whose_terms_cancel_is_not_taken_for_float32(torch, tamper, outcome, factor):
    def divergence(a, b):
        mean = torch.logaddexp(a, b) - np.log(2)
        return (a.exp() * (a - mean) + b.exp() * (b - mean)).sum()

    off, (a, b) = tamper(lambda g, _: g * factor), -1e-3 * torch.rand(2, 6, 48)
    args = a.clone().requires_grad_(), b.clone()
    record = outcome(
        lambda a, b: divergence(off(a.double()), b.double()).float(), args, reference=divergence, probes=False
    )[-1]
    assert record.status == ("passed" if factor == 1 else "failed")
