import numpy as np
import pytest

import optest
from optest.report.failures import gather


@pytest.fixture
def failed(record):
    def make(symptom="value", name="x", **place):
        return record("failed", symptom=symptom, worst={"name": name} if name else None, **place)

    return make


def test_one_failure_stands_for_all_that_share_it_whatever_their_order(failed):
    records = [
        failed(case=f"cases.TestDot[n={size}]", dtype=dtype, probe=probe, route=route, dynamic=route == "compiled")
        for size in (16, 8, 32)
        for dtype in ("bfloat16", "float32")
        for probe in ("zeros", "base", "ties")
        for route in ("compiled", "kernel")
    ]
    for step in (1, -1):
        (failure,) = gather(records[::step])
        assert failure.record == failed(case="cases.TestDot[n=8]", dtype="float32")
        assert failure.elsewhere() == (
            "variants [n=16], [n=32]; dtype bfloat16; route compiled; probes ties, zeros; unknown sizes"
        )


@pytest.mark.parametrize(
    "other",
    [
        {"symptom": "nonfinite"},
        {"name": "y"},
        {"order": 2},
        {"backend": "torch"},
        {"case": "cases.TestOther"},
        {"route": "composite", "probe": "large"},
    ],
)
def test_other_symptoms_arrays_and_code_are_shown_apart(failed, other):
    assert [failure.elsewhere() for failure in gather([failed(), failed(**other)])] == ["", ""]


def test_errors_are_one_only_if_they_differ_in_nothing_but_numbers(failed):
    messages = {"a": "raised KeyError: 3\nInputs: x", "b": "raised KeyError: 12\nInputs: y", "c": "raised OSError: 3"}
    found = gather(failed("error", None, probe=probe, message=message) for probe, message in messages.items())
    assert [(failure.record.probe, failure.elsewhere()) for failure in found] == [("a", "probe b"), ("c", "")]


def test_wrong_values_come_first(failed):
    symptoms = ["no_error", "error", "mutation", "shape", "value"]
    records = [failed(symptom, probe="strided" if symptom == "value" else "base") for symptom in symptoms]
    assert [failure.record.symptom for failure in gather(records)] == symptoms[::-1]


@pytest.mark.parametrize(
    ("shape", "wrong", "words"),
    [
        ((12, 40), np.s_[:, 32:], "96 of 480 elements are wrong: [0:12, 32:40]."),
        ((2, 3, 70), np.s_[1, :, 1::2], "wrong: [1, 0:3, 1:70:2]."),
        ((9,), [2, 3, 5], "wrong: [2:6], but for 1 in it."),
        ((5, 5), ([0, 3], [1, 4]), "wrong: scattered over [0:4, 1:5]."),
        ((), (), "1 of 1 elements is wrong."),
    ],
)
def test_a_wrong_value_says_where_the_errors_lie(shape, wrong, words):
    mask = np.zeros(shape)
    mask[wrong] = 1
    x = optest.Float(shape, dtype="float64")
    with pytest.raises(optest.CheckError) as caught:
        optest.check(lambda x: x + mask, x, reference=lambda x: x, backend="numpy", order=0, probes=False)
    record = caught.value.records[0]
    assert record.message.splitlines()[0].endswith(words)
    rows, columns = record.error_map["block"]
    marked = np.array([[digit != "0" for digit in row] for row in record.error_map["cells"]])
    found = np.argwhere(mask.reshape(-1, shape[-1] if shape else 1)) // (rows, columns)
    assert np.array_equal(np.argwhere(marked), np.unique(found, axis=0))
    assert max(marked.shape) <= 32
