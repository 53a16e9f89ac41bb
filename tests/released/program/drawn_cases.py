"""A case that writes down the inputs that it is given."""

import json
from pathlib import Path

import numpy as np

from optest import Bool, Built, Float, Index, Int, OpTest


def note(**inputs):
    listed = inputs.pop("listed")
    inputs |= {f"listed[{position}]": array for position, array in enumerate(listed)}
    values = {
        name: f"{array.dtype.name} {array.astype(complex if array.dtype.kind == 'c' else float).tolist()}"
        for name, array in inputs.items()
    }
    with Path("inputs.jsonl").open("a") as file:
        print(json.dumps(values), file=file)
    return -inputs["x"]


class TestDrawn(OpTest):
    op_type = "negative"
    python_api = {"numpy": note}
    inputs = {
        "x": Float((2, 2)),
        "bounded": Float((2,), low=3.0, high=5.0),
        "above": Float((), low=1.0),
        "distinct": Float((2,), distinct=True, nonzero=True),
        "fixed": Float((1,), dtype="float32"),
        "real": Float((1,), dtype="real"),
        "index": Index((3,), into="x", axis=1, negative=True),
        "unique": Index((2,), into="x", unique=True, dtype="int32"),
        "coordinates": Index((2, 2), into="x", axis=(0, 1)),
        "whole": Int((3,), low=-50, high=50),
        "mask": Bool((6,)),
        "built": Built((2,), lambda rng, shape: np.sort(rng.uniform(0, 1, shape))),
        "given": np.array([0.1, 0.7]),
        "listed": [Float((1,)), Int((2,))],
    }
    dtypes = ("float64", "float32", "float16", "bfloat16", "complex128", "complex64", "int32")
    grad_order = 0

    def reference(self, x, **others):
        return 0 - x
