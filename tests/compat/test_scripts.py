"""Failures of Paddle-style tests are shrunk, and their scripts show the fault."""

import json
import re
import subprocess
import sys

import pytest

# One process for all, since Paddle takes seconds to import.
RUNNER = """
import contextlib, io, json, sys
import paddle

endings = []
for script in json.load(sys.stdin):
    paddle.disable_static()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(script, {})
    endings.append(printed.getvalue().splitlines()[-1])
print(json.dumps(endings))
"""
SHOWS, DOES_NOT = "The fault shows.", "The fault does not show."


def endings(scripts, folder):
    command = [sys.executable, "-c", RUNNER]
    done = subprocess.run(command, input=json.dumps(scripts), cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_scripts_show_each_fault_and_none_once_it_is_mended(ran):
    failures = [record for record in ran.run.records if record.status == "failed"]
    assert {record.case.rpartition(".")[2] for record in failures if not record.script} == {"TestWrongCustomized"}
    scripts = [(record.case, record.script) for record in failures if record.script]
    mended = [(case, text.replace("FAULT = 0.125", "FAULT = 0.0")) for case, text in scripts if "FAULT = " in text]
    assert len({case for case, _ in mended}) == 5
    assert not any("optest" in text for _, text in mended)
    names, texts = zip(*scripts, *mended, strict=True)
    wanted = [SHOWS] * len(scripts) + [DOES_NOT] * len(mended)
    assert list(zip(names, endings(texts, ran.folder), strict=True)) == list(zip(names, wanted, strict=True))


def test_a_wrong_gradient_is_shrunk(ran):
    (record,) = ran.records("TestLegacyAxis", "test")
    assert re.search(
        r"Smallest failing input: X = \[\[\d\.0\]\]; Y = \[\d\.0\]; Out_grad = \[\[1\.0\]\]", record.message
    )


@pytest.mark.parametrize(
    "cls", ["TestWrongBySevenDigits", "TestWrongShape", "TestWrongStraightThrough", "TestRandomMask"]
)
def test_inputs_stay_where_the_truth_holds_for_no_others(ran, cls):
    (record,) = ran.records(cls, "test", status="failed")
    inputs = re.search(r"Smallest failing input: X = ([^;\n]*)", record.message)[1]
    assert [len(row) for row in json.loads(inputs)] == [5] * 4
