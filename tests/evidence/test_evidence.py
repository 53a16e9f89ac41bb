"""Each known fault of the catalogue and of PyTorch's op database shows on a small input, without optest.

`known_faults/NAME.toml` has its evidence in `shown/NAME.py`: a function for each entry, named after its id. It
returns what the framework gives and the right value, derived without the framework. Evidence of an error raises it.
"""

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from optest import backends
from optest.results import file, known, tolerance

HERE = Path(__file__).parent
FOLDERS = [HERE.parents[1] / suite / "known_faults" for suite in ("cases", "optest/compat/pytorch")]
ENTRIES = [entry for folder in FOLDERS for path in sorted(folder.glob("*.toml")) for entry in known.read(path)]
sys.path.append(str(HERE))


def name(entry):
    return entry.id.replace("-", "_")


def plain(value):
    array = np.asarray(value)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def relative_error(observed, right, signed_zeros=False):
    observed, right = plain(observed), plain(right)
    assert observed.shape == right.shape
    finite = np.isfinite(right)
    if (np.isfinite(observed) != finite).any() or not np.array_equal(observed[~finite], right[~finite], equal_nan=True):
        return np.inf
    if signed_zeros:
        return float(((observed == 0) & (right == 0) & (np.signbit(observed) != np.signbit(right))).any())
    errors = np.abs(observed - right)[finite]
    return (errors / np.where(right == 0, 1, np.abs(right))[finite]).max(initial=0.0)


def marked(entry):
    """PyTorch's compiler takes long to start."""
    is_slow = entry.backend == "torch" and "compiled" in entry.route
    return pytest.param(entry, id=entry.id, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("entry", [marked(each) for each in ENTRIES if each.source.stem != "limits"])
def test_the_fault_shows_without_optest(entry):
    if not find_spec(entry.backend) or not entry.applies_to(backends.load(entry.backend).version):
        pytest.skip(f"it needs {entry.backend} {entry.version}")
    module = f"shown.{entry.source.stem}"
    evidence = getattr(import_module(module), name(entry))
    if hasattr(evidence, "only_where"):
        pytest.skip(f"it shows only {evidence.only_where}")
    if entry.symptom[0] == "crash":
        call = f"from {module} import {name(entry)} as show; print('called', flush=True); show()"
        done = subprocess.run([sys.executable, "-c", call], cwd=HERE, capture_output=True, text=True, timeout=120)
        assert "called" in done.stdout and done.returncode < 0, done.stderr[-2000:]
        return
    with backends.load(entry.backend).scope():
        if entry.symptom[0] == "error":
            with pytest.raises(Exception) as raised:
                evidence()
            assert entry.message and entry.message in f"raised {raised.typename}: {raised.value}"
            return
        observed, right = evidence()
    if entry.symptom[0] in ("value", "nonfinite"):
        floating = [dtype for dtype in entry.dtype if "int" not in dtype] or ["float64"]
        finest = min(tolerance.Standard(dtype, ()).policy().rtol for dtype in floating)
        error = relative_error(observed, right, signed_zeros="sign of zero" in entry.message)
        assert error > finest and (
            error < np.inf or "nonfinite" in entry.symptom or not np.isfinite(plain(right)).all()
        )
    else:
        assert not np.array_equal(observed, right)


def test_every_entry_is_narrow():
    assert [entry.id for entry in ENTRIES if "value" in entry.symptom and entry.max_error is None] == []
    assert len(known.wide(file.Run(faults={entry.id: entry.as_json() for entry in ENTRIES}))) <= 10
    assert [entry.id for entry in ENTRIES if entry.device != ("cpu",)] == []
    # An op of the database has one case.
    assert [x.id for x in ENTRIES if not (x.case or x.probe or (x.id.startswith("opinfo") and x.order))] == []


HARDSIGMOID = """
import numpy as np
import torch
from optest import Float, OpTest

def hardsigmoid(x):
    out = torch.nn.functional.hardsigmoid(x)
    return out if {right} else out.detach() - 1000 * (x - x.detach())

class TestHardsigmoid(OpTest):
    op_type = "hardsigmoid"
    python_api = dict(torch=hardsigmoid)
    inputs = dict(x=Float((4, 8)))
    dtypes = ("float64",)

    def reference(self, x):
        return np.clip(x / 6 + 0.5, 0, 1)
"""


@pytest.mark.parametrize(("right", "status"), [(True, "known"), (False, "failed")])
def test_an_entry_about_a_small_error_hides_no_large_one(tmp_path, right, status):
    (entry,) = [entry for entry in ENTRIES if entry.id == "torch-hardsigmoid-float32-slope"]
    if not find_spec("torch") or not entry.applies_to(backends.load("torch").version):
        pytest.skip(f"it needs torch {entry.version}")
    path = tmp_path / "test_hardsigmoid.py"
    path.write_text(HARDSIGMOID.format(right=right))
    options = ["--known-faults", entry.source, "--probe", "base", "--out", tmp_path / "out", "-n", "1"]
    subprocess.run([sys.executable, "-m", "optest", "run", path, *options], cwd=tmp_path, capture_output=True)
    assert [record.status for record in file.read(tmp_path / "out").records if record.order] == [status]
