"""Which steps may round to a half precision: all that touch one, or only those of the reference as it is written."""

import math
from functools import partial

import pytest

from optest import Tolerance


def test_a_float32_loss_may_not_be_computed_in_bfloat16(torch, normal, told_apart):
    loss = partial(torch.nn.functional.cross_entropy, reduction="none")
    told_apart(
        lambda x, target: loss(x, target).float(),
        lambda x, target: -x.float().log_softmax(-1).gather(1, target[:, None])[:, 0],
        (normal(16, 300, grad=True), torch.randint(300, (16,))),
        reference=lambda x, target: loss(x.float(), target),
    )


def test_a_float32_stream_may_not_pass_through_bfloat16(normal, told_apart):
    args = normal(8, 16), normal(8, 16, dtype="float32")
    wrong, right = (lambda x, y: (x + y.to(x.dtype)).float()), (lambda x, y: y + x.float())
    told_apart(wrong, right, args, reference=lambda x, y: x + y, order=0)


@pytest.mark.parametrize(("rate", "decay"), [(0, 1e-5), (1.01e-3, 1e-5), (1e-3, 0)])
def test_an_optimizer_step_is_held_to_float32(normal, told_apart, rate, decay):
    def step(p, g, rate=1e-3, decay=1e-5):
        p.mul_(1 - decay).sub_(rate * g.float())

    args = normal(16, 32, dtype="float32"), normal(16, 32)
    told_apart(partial(step, rate=rate, decay=decay), partial(step), args, reference=step, order=0, mutates=["p"])


def test_a_wide_result_may_come_from_a_narrow_matrix_product(normal, told_apart):
    def logits(a, b, factor=1.0):
        return (a @ b).float() * factor

    args = normal(16, 64), normal(64, 16)
    told_apart(partial(logits, factor=1.02), logits, args, reference=lambda a, b: a.float() @ b.float(), order=0)


@pytest.mark.parametrize("first", [0, 500])
def test_a_step_that_touches_no_half_precision_stays_in_float32(torch, normal, told_apart, first):
    def rotated(x, positions, kept_in=torch.float32):
        angles = positions.float()[:, None] * (1e4 ** (-torch.arange(8) / 8)).to(kept_in).float()
        a, b = x.float().chunk(2, -1)
        return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1).to(x.dtype)

    args = normal(128, 16), torch.arange(first, first + 128)
    told_apart(partial(rotated, kept_in=torch.bfloat16), partial(rotated), args, reference=rotated, order=0)


def test_float32_has_no_room_for_a_short_constant(torch, normal, told_apart):
    def gelu(x, constant=(2 / math.pi) ** 0.5):
        return x / 2 * (1 + torch.tanh(constant * (x + 0.044715 * x**3)))

    reference = partial(torch.nn.functional.gelu, approximate="tanh")
    told_apart(partial(gelu, constant=0.7979), gelu, normal(16, 64, dtype="float32", grad=True), reference=reference)


def test_rounding_once_tells_one_gelu_from_the_other(torch, normal, told_apart):
    def gelu(x, approximate="none"):
        return torch.nn.functional.gelu(x.float(), approximate=approximate).to(x.dtype)

    def reference(x):
        return (x.float() / 2 * (1 + torch.erf(x.float() / math.sqrt(2)))).to(x.dtype)

    options = {"reference": reference, "tolerance": Tolerance(rounds="once")}
    told_apart(partial(gelu, approximate="tanh"), gelu, normal(32, 256, grad=True), **options)


def test_unfused_code_passes_unless_one_rounding_is_demanded(normal, outcome):
    def polynomial(x):
        return (x * x + x) * x - x

    options = {"reference": lambda x: polynomial(x.float()).to(x.dtype), "order": 0, "probes": False}
    (passed,), (failed,) = (
        outcome(lambda x: polynomial(x), normal(16, 64), tolerance=each, **options)
        for each in (None, Tolerance(rounds="once"))
    )
    assert (passed.status, passed.accuracy["out"]["level"], failed.status) == ("passed", "each step", "failed")


@pytest.mark.parametrize(("inside", "status"), [("float32", "passed"), ("bfloat16", "inconclusive")])
def test_a_result_that_rounds_once_is_never_inconclusive(torch, normal, outcome, inside, status):
    def attention(q, k, v, dtype=torch.float32):
        return ((4 * q.to(dtype) @ k.to(dtype).mT).softmax(-1) @ v.to(dtype)).to(q.dtype)

    args = [normal(32, 64, grad=True) for _ in "qkv"]
    records = outcome(
        partial(attention, dtype=getattr(torch, inside)), args, reference=lambda *x: attention(*x), probes=False
    )
    assert records[-1].status == status
