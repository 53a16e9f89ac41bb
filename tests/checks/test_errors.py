"""Inputs that must raise."""

import numpy as np
import pytest

from optest import Float, Raises


def declared(make, on_negative, **more):
    def kernel(x, y, scale):
        if scale < 0 or np.shares_memory(x, y):
            on_negative()
        return scale * x + y

    errors = [Raises(ValueError, attrs={"scale": -1}, match="must not")]
    inputs = {"x": Float((3,)), "y": Float((3,))}
    attributes = {"inputs": inputs, "attrs": {"scale": 2}, "errors": errors, "dtypes": ["float64"], **more}
    return make(kernel, reference=lambda x, y, scale: scale * x + y, **attributes)


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize(
    ("action", "symptom"),
    [
        (raising(ValueError("scale must not be negative")), ""),
        (raising(TypeError("scale must not be negative")), "error_type"),
        (raising(ValueError("bad scale")), "error_message"),
        (lambda: None, "no_error"),
    ],
)
def test_each_way_to_get_it_wrong_is_told_apart(run, make, action, symptom):
    (record,) = run(declared(make, action), probes=("errors",))
    assert (record.status, record.symptom) == ("failed" if symptom else "passed", symptom)
    assert not symptom or "scale=-1" in record.message


SHARED = np.ones(3)


@pytest.mark.parametrize(
    ("inputs", "status"),
    [({"x": SHARED, "y": SHARED}, "passed"), ({"y": "x"}, "passed"), ({"x": SHARED, "y": SHARED.copy()}, "failed")],
)
def test_inputs_can_share_a_tensor(run, make, inputs, status):
    case = declared(make, raising(ValueError()), errors=[Raises(ValueError, inputs=inputs)])
    assert run(case, probes=("errors",)).statuses == {status}


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ([ValueError], "errors must be a list such as"),
        ([Raises(ValueError)], "needs inputs= or attrs="),
        ([Raises("ValueError", attrs={"scale": 0})], "a type of exception first"),
        ([Raises(ValueError, attrs={"scal": 0})], "did you mean 'scale'"),
        ([Raises(ValueError, attrs={"scale": 0}, match="(")], "no regular expression"),
    ],
)
def test_a_wrong_declaration_is_named(run, make, errors, words):
    assert words in run(declared(make, None, errors=errors)).result.errors[0][1]
