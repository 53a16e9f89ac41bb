"""Failures shrink, and their scripts run and show the fault."""

import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from optest import Float, Index

HEAD = """
import numpy as np
from optest import Float, OpTest, prim

class Base(OpTest, abstract=True):
    op_type = "it's <b>"
    inputs = {"x": Float((5, 7))}
    attrs = {"gain": 2.0}
    dtypes = ("float32",)

    def reference(self, x, gain):
        return abs(x).max(-1) * gain
"""


@pytest.fixture
def scripts(run, tmp_path, monkeypatch):
    def scripts(source):
        path = tmp_path / "test_faulty.py"
        path.write_text(HEAD + textwrap.dedent(source))
        module = type(sys)("test_faulty")
        module.__file__ = str(path)
        monkeypatch.setitem(sys.modules, "test_faulty", module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        written = [record.script for record in run(module.TestIt, shrink=True).failed if record.script]
        assert written
        return written

    return scripts


@pytest.fixture
def output(tmp_path, capsys):
    def output(script):
        (tmp_path / "script.py").write_text(script)
        runpy.run_path(str(tmp_path / "script.py"))
        return capsys.readouterr().out

    return output


@pytest.mark.parametrize(
    "body",
    [
        "x.max(-1) * gain",
        "abs(x).max(0) * gain",
        "abs(x).max(-1) * np.float64(gain)",
        "np.abs(x, out=x).max(-1) * gain",
        "abs(x).max(-1) * gain + 0 / x[:, 0]",
        "abs(x.ravel('K').reshape(x.shape)).max(-1) * gain",
        "abs(x).max(-1) * gain + np.zeros(len(x), x.dtype)[0]",
    ],
)
def test_a_script_for_each_symptom_needs_only_numpy(scripts, output, body):
    for script in scripts(
        f"class TestIt(Base):\n    grad_order = 0\n    python_api = {{'numpy': lambda x, gain: {body}}}"
    ):
        assert "optest" not in script
        text = output(script)
        assert "observed:" in text and "right:" in text and text.endswith("The fault shows.\n")


def test_a_script_says_when_the_fault_is_mended(scripts, output):
    (script,) = scripts(
        "class TestIt(Base):\n    grad_order = 0\n    python_api = {'numpy': lambda x, gain: x.max(-1) * gain}"
    )
    assert output(script.replace("x.max(-1)", "abs(x).max(-1)")).endswith("The fault does not show.\n")


def test_an_op_with_its_rules_is_written_out(scripts, output):
    written = scripts("""
        largest = prim.Op("largest")
        unrelated = 5

        @largest.kernel
        def _(x, gain):
            return abs(x).max(-1) * gain

        @largest.grad.kernel
        def _(x, out, out_grad, gain):
            return {"x": (abs(x) * gain == out[:, None]) * np.sign(x) * out_grad[:, None] * gain}

        class TestIt(Base):
            python_api = {"numpy": largest}
    """)
    for script in written:
        assert "test_faulty" not in script and "unrelated" not in script
        assert output(script).endswith("The fault shows.\n")


def test_what_cannot_be_written_out_is_imported(scripts, output):
    (script,) = scripts("""
        import functools

        class TestIt(Base):
            grad_order = 0
            python_api = {"numpy": functools.partial(lambda x, gain, axis: x.max(axis) * gain, axis=-1)}
    """)
    assert "test_faulty.py" in script and output(script).endswith("The fault shows.\n")


@pytest.mark.parametrize(
    ("backend", "module", "function"),
    [
        ("torch", "torch", "(x.abs() + (x - x.detach()) / 4).amax(-1) * gain"),
        ("paddle", "paddle", "(x.abs() + (x - x.detach()) / 4).amax(-1) * gain"),
        ("jax", "jax", "(abs(x) + (x - jax.lax.stop_gradient(x)) / 4).max(-1) * gain"),
    ],
)
def test_a_script_needs_only_numpy_and_the_framework(scripts, tmp_path, backend, module, function):
    pytest.importorskip(module)
    script, *_ = scripts(
        f"import {module}\nclass TestIt(Base):\n    python_api = {{{backend!r}: lambda x, gain: {function}}}"
    )
    (tmp_path / "script.py").write_text("import sys\nsys.modules['optest'] = None\n" + script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("The fault shows.\n")


def test_repeats_shrink_to_two_indices(run, make):
    def gradient(x, index, out_grad):
        dx = np.zeros_like(x)
        dx[index] = out_grad
        return {"x": dx}

    case = make(lambda x, index: x[index], gradient, inputs={"x": Float(40), "index": Index(30)}, dtypes=("float64",))
    (record,) = run(case, shrink=True, probes=("base",)).failed
    assert "x = [1.0]; index = [0, 0]; out_grad = [1.0, 1.0]" in record.message


def test_a_block_tail_shrinks_to_the_boundary(run, make):
    case = make(lambda x: x[:, :128].sum(-1), reference=lambda x: x.sum(-1), dtypes=("float64",))
    (record,) = run(case, shrink=True).failed.where(probe="past_block")
    assert "x (1, 129)" in record.message


def test_the_rerun_command_is_quoted_for_this_systems_shell(monkeypatch, tmp_path):
    from functools import partial

    from optest.explain import messages, shell
    from optest.results.options import Options
    from optest.samples.case import Origin

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shell, "join", partial(shell.join, platform="win32"))
    command = messages.command(Origin(tmp_path / "my ops.py", test="test_op"), Options(), "test_op", "base", "kernel")
    assert command.startswith('optest run "my ops.py::test_op" ')
