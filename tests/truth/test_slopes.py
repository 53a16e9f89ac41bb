"""Finite differences find one wrong element, or say that they cannot."""

import numpy as np
import pytest

from optest import Float

NUMPY = {"reference_backend": "numpy"}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("wrong", [None, pytest.param(3, marks=pytest.mark.slow), 450])
def test_kinks_do_not_crowd_out_one_wrong_element(torch, custom, outcome, truth, dtype, wrong):
    def backward(g, x):
        slopes = (x > 0) + (x == 0) * 0.25 + (torch.arange(len(x)) == (-1 if wrong is None else wrong)) * 1.0
        return g * slopes.to(g.dtype)

    x = torch.cat([torch.zeros(400), torch.linspace(0.5, 2, 100)]).to(getattr(torch, dtype)).requires_grad_()
    options = truth(lambda x: x.clamp(min=0), lambda x: np.maximum(x, 0))
    record = outcome(custom(torch.relu, backward), x, probes=False, **options)[-1]
    if wrong is None:
        assert (record.status, record.judged, record.excused) == ("passed", 100, {"kink": 400})
    else:
        assert record.status == "failed" and record.worst["index"] == [wrong]


def in_bfloat16_only(torch, change):
    def rms_norm(x, w):
        assert x.dtype == torch.bfloat16
        return torch.nn.functional.rms_norm(change(x), w.shape, w, 1e-6)

    return rms_norm


def rms_norm(x, w):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.slow
def test_one_element_among_two_million_in_bfloat16(torch, tamper, outcome, lost):
    def change(g, x):
        if lost and g.shape == (512, 4096):
            g[300, g[300].abs().argsort()[2048]] = 0
        return g

    args = Float((512, 4096), dtype="bfloat16"), Float(4096, dtype="bfloat16")
    options = {"reference": rms_norm, "backend": "torch", "probes": False, **NUMPY}
    record = outcome(in_bfloat16_only(torch, tamper(change)), args, **options)[-1]
    if lost:
        assert record.wrong["count"] == 1 and record.worst["index"][0] == 300
    else:
        assert (record.status, record.judged, record.excused) == ("passed", 513 * 4096, {}) and record.resolution < 0.3


@pytest.mark.slow
def test_slopes_alone_say_what_they_cannot_see(torch, opaque, tamper, outcome):
    def run(rows, change):
        args = Float((rows, 256), dtype="bfloat16"), Float(256, dtype="bfloat16")
        options = {"reference": opaque(rms_norm), "backend": "torch", "probes": False, **NUMPY}
        return outcome(in_bfloat16_only(torch, tamper(change)), args, **options)[-1]

    assert run(1, lambda g, _: g).status == "passed"
    assert run(1, lambda g, _: g * (g.abs() != g.abs().median())).status == "failed"
    assert "reference_backend" in (record := run(1024, lambda g, _: g)).message and record.status == "inconclusive"
    assert run(1024, lambda g, _: -g).status == "failed"


@pytest.mark.parametrize("wrong", ["x", "w", "xw"])
def test_slopes_alone_find_a_fault_in_each_input(torch, opaque, normal, custom, failures, wrong):
    op = custom(torch.mul, lambda g, x, w: (g * w * (1 + ("x" in wrong)), g * x * (1 + ("w" in wrong))))
    args = [normal(4, 8, dtype="float32", grad=True) for _ in "xw"]
    (found,) = failures(lambda x, w: op(x, w), args, probes=False)
    assert found.oracle.startswith("numeric slopes")
    assert "".join(name for name in "xw" if f"gradient of {name} is wrong" in found.message) == wrong


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("factor", [1, 1.01])
def test_forward_mode_of_a_kernel_without_float64(torch, normal, opaque, outcome, order, factor):
    def kernel(x):
        assert x.dtype == torch.float32
        return x.sin() + (factor - 1) * (x - x.detach()) ** order

    options = {"reference": opaque(np.sin), "routes": ["jvp"], "order": order, "probes": False, **NUMPY}
    records = outcome(kernel, normal(12, dtype="float32", grad=True), **options)
    found = {x.status for x in records if (x.route, x.order) == ("jvp", order) and "numeric slopes of" in x.oracle}
    assert found == {"passed" if factor == 1 else "failed"}


def recurrence(x, gain):
    out = np.zeros_like(x)
    for step in range(x.shape[1]):
        out[:, step] = x[:, step] + gain[:, step] * out[:, step - 1]
    return out


@pytest.mark.parametrize(("wrong", "status"), [(None, "inconclusive"), ((0, 0), "failed"), ((1, 5), "failed")])
def test_an_output_that_stands_still_by_rounding_refutes_nothing(torch, custom, outcome, wrong, status):
    """The first row grows until it swallows any step of its later inputs, whose slopes stay unknown."""
    gain = np.random.default_rng(6).uniform(0.6, 1.4, (2, 12)) * [[1000], [0.5]]

    def backward(g, x):
        slopes = recurrence(g.numpy()[:, ::-1], np.roll(gain[:, ::-1], 1, 1))[:, ::-1].copy()
        slopes[wrong] *= 1.01 if wrong else 1
        return torch.from_numpy(slopes)

    op = custom(lambda x: torch.from_numpy(recurrence(x.numpy(), gain)), backward)
    x = torch.randn(2, 12, dtype=torch.float64, requires_grad=True)
    assert outcome(op, x, probes=False)[-1].status == status
