"""A result's own rounding, its underflow, and the accuracy that a record reports."""

import pytest

NUMPY = {"reference_backend": "numpy"}


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_resolution_is_what_would_be_seen(torch, outcome, dtype):
    x = torch.randn(16, 64, dtype=getattr(torch, dtype))
    where = x.sinh().abs().flatten().argsort()[512]

    def run(error):
        factors = torch.ones(1024, dtype=torch.float64).index_fill(0, where, 1 + error).view(16, 64)
        return outcome(
            lambda x: (x.double().sinh() * factors).to(x.dtype), x, reference=torch.sinh, order=0, probes=False
        )[0]

    resolution = run(0).resolution
    assert (run(1.5 * resolution).status, run(resolution / 8).status) == ("failed", "passed")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("ulps", [0, 1])
def test_accuracy_is_in_ulp(torch, normal, outcome, dtype, ulps):
    def kernel(x):
        result = x.double().exp().to(x.dtype)
        result[0, 0] += ulps * 4 * torch.finfo(x.dtype).eps
        return result

    x = normal(32, 64, dtype=dtype)
    x[0, 0] = 1.5
    accuracy = outcome(kernel, x, reference=torch.exp, order=0, probes=False)[0].accuracy["out"]
    assert max(ulps - 0.5, 0.45) <= accuracy["worst"] <= ulps + 0.501 and 0.15 < accuracy["rms"] < 0.3
    assert (accuracy["count"], ulps or accuracy["level"]) == (2048, ulps or "once")


@pytest.mark.parametrize(
    ("dtype", "scale", "may_flush"), [("float32", 1e-40, True), ("float32", 1e-36, False), ("float16", 2e-5, False)]
)
def test_only_subnormals_may_be_flushed_and_not_those_of_float16(torch, failures, dtype, scale, may_flush):
    x = torch.linspace(1, 2, 8).to(getattr(torch, dtype))
    factors = torch.tensor([scale, *[1.0] * 7], dtype=torch.float64)
    options = {"reference": lambda x: x * factors.numpy(), "order": 0, "probes": False, **NUMPY}
    assert not failures(lambda x: (x * factors).to(x.dtype), x, **options)
    assert bool(failures(lambda x: (x * factors.floor()).to(x.dtype), x, **options)) != may_flush
