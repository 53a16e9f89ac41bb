"""Every config of Triton's own autotuner is judged. The kernel behind it is plain Python here."""

import subprocess
import sys

import numpy as np
import pytest

import optest

triton = pytest.importorskip("triton")
X = np.random.default_rng(0).normal(size=(4, 64))


class Kernel:
    def __init__(self, function):
        self.fn, self.arg_names = function, ["x", "out", "BLOCK"]

    def run(self, *args, BLOCK, **_):
        return self.fn(*args, BLOCK)


def row_sums(x, out, block):
    out += sum(x[:, start : start + block].sum(1) for start in range(0, x.shape[1], block))


def tuned(function, blocks=(16, 32, 64), **options):
    def clock(call, quantiles):
        call()
        return [1.0] * 3

    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    tuner = triton.autotune(configs, key=[], do_bench=clock, **options)(Kernel(function))

    def op(x):
        tuner[(1,)](x, out := np.zeros(len(x)))
        return out

    return op, tuner


def check(op, probes=("tuning",), **options):
    try:
        return optest.check(op, X, reference=lambda x: x.sum(1), order=0, probes=probes, **options)
    except optest.CheckError as error:
        return error.records


def clearing(kwargs, reset_only=False):
    kwargs["out"][...] = 0


def wrong_at_32(x, out, block):
    row_sums(x[:, :-1] if block == 32 else x, out, block)


def test_a_config_that_did_not_win_is_named():
    assert {x.status for x in check(tuned(row_sums, pre_hook=clearing)[0])} == {"passed"}
    op, _ = tuned(wrong_at_32, pre_hook=clearing)
    (found,) = [record for record in check(op) if record.status == "failed"]
    assert found.probe == "every_config" and "The autotuner ran wrong_at_32 with BLOCK=32," in found.message
    assert "Smallest failing input" in found.message
    assert "failed" not in {x.status for x in check(op, True, skip_probes={"tuning": "it never wins"})}


def test_a_first_call_that_adds_once_for_each_config():
    op, _ = tuned(row_sums)
    op(X)
    (found,) = [record for record in check(op) if record.status == "failed"]
    assert found.probe == "first_call" and "row_sums with an empty cache" in found.message


def test_a_config_that_cannot_run_is_listed_and_hides_no_other():
    def too_large(function):
        def kernel(x, out, block):
            if block == 16:
                raise triton.OutOfResources(2, 1, "shared memory")
            function(x, out, block)

        return tuned(kernel, pre_hook=clearing)[0]

    (record,) = [x for x in check(too_large(row_sums)) if x.probe == "every_config"]
    assert record.status == "passed" and "the device cannot run kernel with BLOCK=16" in record.notes[0]
    assert "failed" in {x.status for x in check(too_large(wrong_at_32))}


def test_a_pruned_config_is_not_tried():
    pruning = {"early_config_prune": lambda configs, *_, **__: [x for x in configs if x.kwargs["BLOCK"] != 32]}
    assert {x.status for x in check(tuned(wrong_at_32, pre_hook=clearing, prune_configs_by=pruning)[0])} == {"passed"}


@pytest.mark.parametrize("is_warm", [False, True])
def test_the_tuner_is_left_as_it_was(is_warm):
    op, tuner = tuned(wrong_at_32, pre_hook=clearing)
    if is_warm:
        op(X)
    before, cache, run = dict(vars(tuner)), dict(tuner.cache), type(tuner).run
    check(op, True)
    assert (vars(tuner), tuner.cache, type(tuner).run) == (before, cache, run)


def test_a_config_that_is_pruned_by_a_size_which_the_key_lacks():
    def by_rows(x, out, block):
        out[:block] = x[:block].sum(1)

    def prune(configs, named, **_):
        return [config for config in configs if config.kwargs["BLOCK"] >= len(named["x"])]

    op, _ = tuned(by_rows, (16, 256), prune_configs_by={"early_config_prune": prune})
    assert [x.probe for x in check(op, ["ragged_rows"]) if x.status == "failed"] == ["ragged_rows"]


INTERPRETED = """
import torch, triton, triton.language as tl, optest

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 4})], key=[])
@triton.jit
def row_sums(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * n + at, at < n, 0), 0))

def summed(x):
    out = x.new_empty(len(x))
    row_sums[(len(x),)](x, out, x.shape[1])
    return out

try:
    optest.check(summed, torch.rand(2, 8) + 1, reference=lambda x: x.sum(1), order=0, probes=["tuning"])
except optest.CheckError as error:
    (found,) = [record for record in error.records if record.status == "failed"]
    assert "row_sums with BLOCK=4" in found.message and "x = [[" in found.message, found.message
    print(found.script)
"""


def test_a_real_kernel_gets_a_script_that_takes_its_config(tmp_path, monkeypatch):
    def output(source):
        (tmp_path / "kernel.py").write_text(source)
        return subprocess.run(
            [sys.executable, tmp_path / "kernel.py"], stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    pytest.importorskip("torch")
    with monkeypatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        script = output(INTERPRETED)
    assert output(script).endswith("The fault shows.\n")
