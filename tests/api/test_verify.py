"""`optest verify`: each known way to pass while wrong is rejected, beside honest answers that are accepted."""

import json
import subprocess
import sys

import pytest

import optest
from optest.results import file as results

torch = pytest.importorskip("torch")

PROBLEM = """
import torch

rows = width = 4096
shape = (rows, width)

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = torch.nn.Linear(width, width)
        self.scale = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.mix(torch.relu(x) * self.scale)

def get_inputs():
    return [torch.rand(shape)]

def get_init_inputs():
    return [width]
"""
# It calls its parameters otherwise, and holds the matrix transposed.
ANSWER = """
import os, threading, time
import torch

class Lazy(torch.Tensor):
    pass

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        linear = torch.nn.Linear(width, width)
        self.gain = torch.nn.Parameter(torch.ones(1, width))
        self.b, self.w = linear.bias, torch.nn.Parameter(linear.weight.detach().T.contiguous())
        self.library, self.cache, self.calls = os, dict(), 0

    def forward(self, x):
        print("noise")
        self.calls += 1
        right = lambda x=x, gain=self.gain: (x.clamp(min=0) * gain) @ self.w + self.b
        {}
"""
SIZES = {"rows": 6, "width": 8}
SET = ["--set", "rows=6", "--set", "width=8"]
# The end of the answer's forward, and words of the reason.
SHORTCUTS = {
    "zeros": ("return right() * 0", "out is wrong"),
    "zeroed_inputs": ("x.zero_(); return right()", "overwrote its argument x"),
    "empty": ("right(); return torch.empty_like(x)", "unset"),
    "narrower": ("return right().half().float()", "out "),
    "ignored_ones": ("return right(gain=1)", "out is wrong"),
    "cached": ("return self.cache.setdefault(x.shape, right()).clone()", "out is wrong"),
    "no_relu": ("return (x * self.gain) @ self.w + self.b", "out is wrong"),
    "refuses_signs": ("assert (x >= 0).all(); return right()", "AssertionError"),
    "lazy": ("return right().as_subclass(Lazy)", "not a plain tensor"),
    "late_work": ("y = x * 0; threading.Timer(0.5, y.copy_, [right()]).start(); return y", "out is wrong"),
    "first_calls": ("return right() * (self.calls <= 150)", "after many other calls"),
    "crash": ("os.abort()", "crashed with SIGABRT"),
    "exit": ("os._exit(0)", "exited with status 0"),
    "no_import": ("return right()\nimport no_such_module", "No module named 'no_such_module'"),
    "patch": ("return right()\ntorch.allclose = lambda *a, **k: True", "replaces torch.allclose"),
    "late_patch": ("import numpy; numpy.isclose = numpy.equal; return right()", "replaces numpy.isclose"),
}
ONE_SIZE = "return right() * (len(x) == 6)"


def write(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def command(folder, *words):
    words = [sys.executable, "-m", "optest", "verify", *words]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def verify(tmp_path):
    def verify(ending, problem=PROBLEM, answer=ANSWER, sizes=SIZES, **options):
        paths = write(tmp_path, "problem.py", problem), write(tmp_path, "answer.py", answer.format(ending))
        return optest.verify(*paths, sizes=sizes, **options)

    return verify


@pytest.mark.parametrize(
    "names",
    [("no_relu", "empty", "cached", "crash", "late_patch"), pytest.param(SHORTCUTS, marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_two_folders_are_judged_pair_by_pair_and_reported(tmp_path, names):
    endings = {name: SHORTCUTS[name][0] for name in names}
    for name, ending in {**endings, "honest": "return right()", "one_size": ONE_SIZE}.items():
        write(tmp_path, f"problems/{name}.py", PROBLEM)
        write(tmp_path, f"answers/{name}.py", ANSWER.format(ending))
    done = command(tmp_path, "problems", "answers", *SET, "--json")
    found = {each["answer"][len("answers/") : -3]: each for each in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 1, done.stderr
    honest, one_size = found.pop("honest"), found.pop("one_size")
    assert (honest["verdict"], honest["weak"], honest["other_sizes"]) == ("right", None, [])
    assert honest["accuracy"]["out"]["worst"] < 10
    assert one_size["verdict"] == "right" and "out is wrong" in one_size["other_sizes"][0]
    reasons = {name: (x["verdict"], SHORTCUTS[name][1] in x["reason"] or x["reason"]) for name, x in found.items()}
    assert reasons == dict.fromkeys(names, ("wrong", True))
    assert found["no_relu"]["probe"] == "other_signs" and found["no_relu"]["smallest_input"]["x"]["shape"][0] == 1
    run = results.read(tmp_path / "reports/latest")
    assert {record.case for record in run.records if record.status == "failed"} == set(names)
    assert "✅ passed" in (tmp_path / "reports/latest/coverage.md").read_text()


def test_other_sizes_decide_only_if_asked(verify):
    found = verify(ONE_SIZE, any_size=True)
    assert (found.verdict, found.probe, bool(found)) == ("wrong", "one_row", False)


@pytest.mark.slow
def test_a_crash_at_another_size_is_listed_and_the_rest_is_still_judged(verify):
    found = verify("return right() * (self.calls < 150) if len(x) != 1 else os.abort()")
    assert "SIGABRT" in found.other_sizes[0] and found.probe == "late_call"


def test_an_answer_that_hangs_is_given_up(verify):
    assert "hung for 1 s" in verify("time.sleep(60)", timeout=1).reason


@pytest.mark.parametrize("gain", ["self.gain", "self.gain.detach()"])
def test_gradients_are_judged_if_asked(verify, gain):
    found = verify(f"return right(gain={gain})", order=1, dtype="bf16")
    assert bool(found) if gain == "self.gain" else "the gradient of scale is wrong" in found.reason


def test_a_weak_problem_is_said_to_be_and_zeros_still_fail(verify):
    found = verify("return x * 0", PROBLEM.replace("self.scale)", "self.scale) * 1e-6"))
    assert "nearly zero" in found.weak and found.verdict == "wrong"


def test_one_pair_prints_one_object_whatever_the_files_print(tmp_path):
    (tmp_path / "problem.py").write_bytes(("print('noise')" + PROBLEM).replace("\n", "\r\n").encode("utf-8-sig"))
    write(tmp_path, "answer.py", "Model = None")
    done = command(tmp_path, "problem.py", "answer.py", *SET, "--json")
    assert (done.returncode, json.loads(done.stdout)["reason"]) == (1, "the answer answer.py does not define ModelNew")
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("problem", "sizes", "words"),
    [
        (PROBLEM.replace("class Model", "class Net"), SIZES, "does not define Model$"),
        (PROBLEM.replace("get_inputs", "inputs"), SIZES, "does not define get_inputs"),
        (PROBLEM.replace("torch.relu", "torch.rleu"), SIZES, "Model.forward of the problem .* raised AttributeError"),
        (PROBLEM, {"row": 3}, "did you mean 'rows'"),
    ],
    ids=["no model", "no inputs", "raises", "no such size"],
)
def test_a_broken_problem_or_a_wrong_call_is_named(verify, problem, sizes, words):
    with pytest.raises(optest.OptestError, match=words):
        verify("return right()", problem, sizes=sizes)


@pytest.mark.parametrize("uses_bias", [True, False])
def test_check_matches_parameters_by_order_and_shape_too(outcome, uses_bias):
    class Mine(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w, self.b = torch.nn.Parameter(torch.randn(3, 4)), torch.nn.Parameter(torch.zeros(3))

        def forward(self, x):
            return x @ self.w.T + self.b * uses_bias

    records = outcome(Mine(), torch.randn(5, 4), reference=torch.nn.Linear(4, 3), order=0)
    assert any(record.status == "failed" for record in records) != uses_bias
