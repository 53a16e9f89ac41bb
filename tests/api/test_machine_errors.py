"""Memory that runs out, or a device that fails, excuses nothing and loses nothing."""

import pytest

ERRORS = [MemoryError(), RuntimeError("CUDA out of memory"), RuntimeError("CUDA error: an illegal memory access")]


def naive_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


@pytest.mark.parametrize("error", [*ERRORS, ValueError("these scores are too large")], ids=repr)
def test_only_a_reference_that_rejects_a_probe_skips_it(torch, outcome, error):
    def reference(x):
        if x.abs().max() > 5:
            raise error
        return x.softmax(-1)

    records = outcome(naive_softmax, torch.randn(8, 8), reference=reference, order=0, probes=["large", "zeros"])
    statuses = {record.probe: record.status for record in records}
    assert statuses == {"base": "passed", "zeros": "passed", "large": "failed" if error in ERRORS else "skipped"}


@pytest.mark.parametrize("factor", [1, 1.5])
def test_memory_may_run_out_in_any_call_of_the_reference(torch, tamper, outcome, factor):
    x, off = torch.randn(3, 4, requires_grad=True), tamper(lambda gradient, _: gradient * factor)

    def run(failing):
        calls = []

        def reference(x):
            calls.append(x)
            if len(calls) == failing:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return x * x

        records = outcome(lambda x: off(x).square(), x, reference=reference, probes=False)
        return len(calls), [record for record in records if record.status != "passed"]

    count, usual = run(0)
    assert len(usual) == (factor != 1)
    for failing in [*range(1, min(count, 24)), count]:
        found = run(failing)[1]
        assert {record.status for record in found} == {"failed"}, failing
        assert "out of memory" in "".join(record.message + "".join(record.notes) for record in found), failing
