"""From a red report to the same failure: in a checkout at another path, by a rerun, and in GitHub Actions."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from optest.results import file as results

pytest.importorskip("torch")

KERNELS = """
import torch

def softplus(x):
    return torch.log1p(torch.exp(-x.abs()))

def total(x):
    return x[:, :30_000].sum(1)

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4))

    def forward(self, x):
        return x * self.weight + (x * self.weight.detach() - x * self.weight) / 2
"""
TESTS = """
import functools

import numpy as np
import torch

import optest
from mylib import kernels
from mylib.kernels import softplus

SHIFT = torch.randn(4)

class TestImported(optest.OpTest):
    op_type, inputs, dtypes, grad_order = "imported", {"x": optest.Float((3, 4))}, ("float32",), 0
    python_api = {"torch": softplus}
    reference = staticmethod(lambda x: np.logaddexp(0, x))

class TestPartial(TestImported):
    op_type, python_api = "partial", {"torch": functools.partial(softplus)}

def test_plain():
    optest.check(kernels.softplus, torch.randn(3, 4), reference=torch.nn.functional.softplus, order=0, name="plain")

def test_closure():
    gain = torch.rand(4)
    reference = lambda x: torch.nn.functional.softplus(x + SHIFT) * gain
    optest.check(lambda x: softplus(x + SHIFT) * gain, torch.randn(3, 4), reference=reference, order=0, name="closure")

def test_module():
    optest.check(kernels.Scale(), torch.randn(3, 4), name="module")

def test_large():
    optest.check(kernels.total, torch.rand(2, 40_000), reference=lambda x: x.sum(1), order=0, name="large")
"""
OPS = {"imported", "partial", "plain", "closure", "module", "large"}


def call(folder, *words, **environment):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, env={**os.environ, **environment})


def optest(folder, *words, **environment):
    return call(folder, sys.executable, "-m", "optest", *words, **environment)


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    """A checkout after a failing run in GitHub Actions, moved to another path, and that run's output."""
    old = tmp_path_factory.mktemp("ci") / "checkout"
    files = {"pyproject.toml": "", "mylib/__init__.py": "", "mylib/kernels.py": KERNELS, "tests/test_ops.py": TESTS}
    for name, text in files.items():
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).write_text(text)
    actions = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(old), "GITHUB_STEP_SUMMARY": str(old / "summary")}
    done = optest(old, "run", "tests", "-n1", "--probe", "base", **actions)
    assert done.returncode == 1, done.stdout + done.stderr
    return old.rename(old.with_name("elsewhere")), done.stdout


def failed(folder):
    return {record.op: record for record in results.read(folder).records if record.status == "failed"}


@pytest.mark.parametrize("op", sorted(OPS))
def test_a_downloaded_script_shows_the_fault_in_a_checkout_at_another_path(red, tmp_path, op):
    root, record = red[0], failed(red[0] / "reports/latest")[op]
    (tmp_path / "script.py").write_text(record.script)
    assert bool(record.data) == (op in ("closure", "module", "large")) and "checkout/" not in record.script
    if record.data:
        shutil.copy(root / "reports/latest/reproduce" / record.data, tmp_path)
    done = call(root, sys.executable, tmp_path / "script.py")
    assert done.stdout.endswith("The fault shows.\n"), done.stderr


def test_a_script_imports_the_kernel_and_so_sees_it_mended(red, tmp_path):
    root = shutil.copytree(red[0], tmp_path / "mended", ignore=shutil.ignore_patterns("__pycache__"))
    (root / "mylib/kernels.py").write_text(KERNELS.replace("abs()))", "abs())) + x.relu()"))
    (script,) = root.glob("reports/latest/reproduce/torch_plain_*.py")
    assert call(root / "tests", sys.executable, script).stdout.endswith("The fault does not show.\n")


def test_a_rerun_draws_the_same_tensors_and_leaves_the_report_alone(red):
    root = red[0]
    before = {path: path.read_bytes() for path in root.glob("reports/latest/**/*.*")}
    first = failed(root / "reports/latest")["closure"]
    assert optest(root, *shlex.split(first.command)[1:]).returncode == 1
    assert failed(root / "reports/rerun")["closure"].message == first.message
    assert {path: path.read_bytes() for path in root.glob("reports/latest/**/*.*")} == before


def test_combine_takes_the_data_along_and_a_later_run_removes_it(red, tmp_path):
    optest(tmp_path, "combine", red[0] / "reports/latest", "--out", "out")
    names = {record.data for record in failed(tmp_path / "out").values()} - {""}
    assert {path.name for path in tmp_path.glob("out/reproduce/*.pkl")} == names
    (tmp_path / "test_nothing.py").write_text("def test_nothing(): pass")
    optest(tmp_path, "run", "test_nothing.py", "--out", "out")
    assert list(tmp_path.glob("out/reproduce/*")) == []


def test_github_gets_the_summary_and_an_annotation_on_each_failing_test(red):
    root, output = red
    assert (root / "summary").read_text().strip() == (root / "reports/latest/coverage.md").read_text().strip()
    annotations = [line for line in output.splitlines() if line.startswith("::error ")]
    line = TESTS.splitlines().index("def test_plain():") + 1
    assert len(annotations) == len(OPS) and all("%0A" in each for each in annotations)
    assert any(each.startswith(f"::error file=tests/test_ops.py,line={line},title=") for each in annotations)
    assert output.index("::stop-commands::") < output.index("FAILED")
