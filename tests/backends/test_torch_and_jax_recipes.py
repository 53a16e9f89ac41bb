"""The recipes in the docs for a user's own op or backend: each passes as written, and fails with a fault planted."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def block(page, number=0, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[number]


def outcome(source, folder, test):
    path = folder / "recipe.py"
    path.write_text(source, encoding="utf-8")
    namespace = {"__name__": "recipe", "__file__": str(path)}
    exec(compile(source, path, "exec"), namespace)
    (case,) = [value for name, value in namespace.items() if name.startswith("Test")]
    result = unittest.TestResult()
    case(test).run(result)
    assert not result.errors
    assert not result.skipped
    return "\n".join(text for _, text in result.failures)


@pytest.mark.parametrize(
    ("page", "number", "test", "right", "wrong"),
    [
        ("torch.md", 0, "test_torch_float64_kernel_grad", "x * out_grad", "x * out_grad.abs()"),
        ("torch.md", 0, "test_torch_float64_kernel_grad2", "3 * x * x *", "3 * x * x.detach() *"),
        ("torch.md", 0, "test_torch_float32_composite_grad_dynamic", "x**3", "x**3 * len(x) / len(x)"),
        ("torch.md", 1, "test_torch_float32_kernel_grad_dynamic", "ctx.scale * x.cos()", "x.cos()"),
        ("jax.md", 0, "test_jax_float32_kernel_grad", "-2 * x * out", "-2.01 * x * out"),
        ("c-kernels.md", 0, "test_numpy_float32_kernel_grad", "out_grad[i] /", "out_grad[i % 128] /"),
    ],
)
def test_a_recipe_passes_and_a_fault_in_it_is_caught(tmp_path, page, number, test, right, wrong):
    pytest.importorskip(test.split("_")[1])
    if page == "c-kernels.md" and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = block(page, number)
    assert source.count(right) == 1
    assert not outcome(source, tmp_path, test)
    assert "CheckError" in outcome(source.replace(right, wrong), tmp_path, test)


CASES = """
import numpy as np
from optest import Float, OpTest

class TestRight(OpTest):
    op_type = "sin"
    python_api = {"complex_step": lambda x: 2 * np.sin(x / 2) * np.cos(x / 2)}
    inputs = {"x": Float((3,), low=-2.0, high=2.0)}
    dtypes = ("float64",)
    check_prim = True

    def reference(self, x):
        return np.sin(x)

class TestWrong(TestRight):
    python_api = {"complex_step": lambda x: 2 * np.sin(x.real / 2) * np.cos(x / 2)}
"""


def test_a_backend_from_another_package_is_found_by_its_entry_point(tmp_path):
    site = tmp_path / "site"
    info = site / "complex_step-1.0.dist-info"
    info.mkdir(parents=True)
    (site / "complex_step.py").write_text(block("backends.md"))
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: complex-step\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        block("backends.md", language="toml").replace("project.entry-points.", "").replace('"', "")
    )
    (tmp_path / "test_cases.py").write_text(CASES)
    command = [sys.executable, "-m", "optest", "run", "test_cases.py", "--backend", "complex_step", "-n", "1"]
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    run = subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr

    lines = map(json.loads, (tmp_path / "reports/latest/results.jsonl").read_text(encoding="utf-8").splitlines())
    base = [line for line in lines if line["kind"] == "result" and line["probe"] == "base"]
    statuses = {(line["case"].split(".")[-1], line["route"], line["order"]): line["status"] for line in base}
    assert statuses["TestRight", "kernel", 1] == statuses["TestWrong", "kernel", 0] == "passed"
    assert statuses["TestWrong", "kernel", 1] == "failed"
    assert statuses["TestRight", "composite", 1] == "unsupported"
