"""The recipe of docs/kernels.md, compiled."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import optest
from optest.results import file as results

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

PAGE = Path(__file__).parents[2] / "docs" / "kernels.md"
RECIPE = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0]
FAULTS = {
    "padding": ('inside, -float("inf")', "inside, 0", 0),
    "last column": ("tl.sum(y * dy, 0)", "tl.sum(tl.where(tl.arange(0, BLOCK) < width - 1, y * dy, 0), 0)", 1),
}
SPOILER = """
import numpy as np


@triton.jit
def read(x, out, offset):
    tl.store(out, tl.load(x + offset))


def reads_far_away_at_a_zero(x):
    read[(1,)](x, x.new_empty(1), 0 if x.all() else 2**42)
    return Softmax.apply(x)


class TestSpoiler(optest.OpTest):
    op_type = "softmax"
    python_api = {"torch": reads_far_away_at_a_zero}
    inputs = {"x": Float((4, 40))}
    dtypes = ("float32",)

    def reference(self, x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


class TestVictim(TestSpoiler):
    python_api = {"torch": Softmax.apply}
"""


def check(source, path, dtype):
    path.write_text(source, encoding="utf-8")
    softmax = runpy.run_path(str(path))["Softmax"].apply
    torch.manual_seed(0)
    x = torch.randn(4, 40, dtype=getattr(torch, dtype), device="cuda", requires_grad=True)
    return optest.check(softmax, x, reference=lambda x: x.softmax(-1))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_recipe_passes_and_faults_in_it_are_caught(tmp_path, dtype):
    records = check(RECIPE, tmp_path / "right.py", dtype)
    assert {record.device for record in records} == {"cuda:0"}
    for right, wrong, order in FAULTS.values():
        assert RECIPE.count(right) == 1
        with pytest.raises(optest.CheckError) as caught:
            check(RECIPE.replace(right, wrong), tmp_path / f"wrong_{order}.py", dtype)
        assert min(record.order for record in caught.value.records if record.status == "failed") == order


def test_an_illegal_address_is_a_crash_and_the_run_goes_on(tmp_path):
    (tmp_path / "test_ops.py").write_text(RECIPE + SPOILER, encoding="utf-8")
    command = [sys.executable, "-m", "optest", "run", "--device=cuda", "--probe=base,zeros,transposed", "--out=out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    records = results.read(tmp_path / "out").records
    crashes = [record for record in records if record.status != "passed"]
    assert [(x.case, x.probe, x.status) for x in crashes] == [("test_ops.TestSpoiler", "zeros", "crashed")] * 2, crashes
    assert all("illegal memory access" in record.message for record in crashes)
    assert len({(record.case, record.order, record.probe) for record in records}) == 18
