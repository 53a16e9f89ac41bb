"""Bugs from the frameworks' trackers, each sought by a plain case: ordinary inputs, and a route or an option.

They live in torch 2.13.0, jax 0.10.2 and paddlepaddle 3.3.1. Words on the command line select bugs by name.
"""

import sys

import jax
import numpy as np
import paddle
import torch
import torch.nn.functional as F
from tabulate import tabulate

from optest import Float, Index, OpTest, Raises, engine
from optest.api import declaration
from optest.results.options import Options


@torch.library.custom_op("bugs::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return (2 * x).T.contiguous().T


doubled.register_fake(lambda x: x.new_empty(x.shape))


def aminmax(x, low, high):
    return torch.aminmax(x, out=(low, high))


def case(backend, function, route="kernel", inputs=None, **attributes):
    """By default of one input, in float32, and with the op's own float64 forward as the truth."""
    declared = {
        "op_type": "op",
        "python_api": {backend: function},
        "inputs": inputs or {"x": Float((3, 4))},
        "reference": None,
        "dtypes": ["float32"],
        "routes": [route],
    }
    return type("Bug", (OpTest,), {**declared, **attributes}), route


SQUARE, PAIR = {"x": Float((3, 3), low=0.5, high=2)}, {"x": Float((3, 4)), "y": Float((3, 4))}
EXTREMES = {"extra_probes": ["extremes"], "grad_order": 0}
BUGS = {
    "pytorch#196682 cholesky_inverse": case("torch", lambda x: torch.cholesky_inverse(x.tril()), "jvp", SQUARE),
    "pytorch#196700 layer_norm": case("torch", lambda x: F.layer_norm(x, x.shape[1:]), "jvp", grad_order=2),
    "pytorch#196701 cumprod": case("torch", lambda x: x.cumprod(1), "jvp", grad_order=2),
    "pytorch#192521 det": case("torch", lambda x: x.det(), "jvp", {"x": Float((2, 2))}, grad_order=2),
    "pytorch#196694 cholesky_solve": case(
        "torch",
        lambda b, x: torch.cholesky_solve(b, x.tril()),
        "jvp",
        {"b": Float((2, 2)), "x": Float((2, 2, 2), low=0.5, high=2)},
    ),
    "pytorch#192540 solve": case(
        "torch", lambda x, b: torch.linalg.solve(x, b), "jvp", {**SQUARE, "b": Float((3, 2))}, grad_order=2
    ),
    "pytorch#191787 norm": case("torch", lambda x: torch.ops.aten.norm.Scalar(x, 2), "jvp"),
    "pytorch#192941 block_diag": case("torch", lambda x, y: torch.block_diag(x, y), "vmap", PAIR),
    "pytorch#198119 avg_pool1d": case("torch", lambda x: F.avg_pool1d(x, 3, 2, ceil_mode=True), "compiled"),
    "pytorch#193757 binary_cross_entropy": case(
        "torch",
        lambda x, y: F.binary_cross_entropy(x, y),
        "compiled",
        {"x": Float((4,), 0.1, 0.9), "y": Float((4,), 0, 1)},
        errors=[Raises(RuntimeError, inputs={"y": Float((4,), 1.5, 2)})],
    ),
    "pytorch#194501 smooth_l1_loss": case(
        "torch",
        lambda x, y, beta: F.smooth_l1_loss(x, y, beta=beta),
        "compiled",
        PAIR,
        attrs={"beta": 1.0},
        grad_order=0,
        errors=[Raises(RuntimeError, attrs={"beta": -1.0})],
    ),
    "pytorch#185885 index_add": case(
        "torch",
        lambda x, i, y: x.index_add(0, i, y),
        "compiled",
        {"x": Float((4, 3)), "i": Index((2,), into="x", axis=0), "y": Float((2, 3))},
        grad_order=0,
        errors=[Raises((IndexError, RuntimeError), inputs={"i": np.array([0, -1])})],
    ),
    "pytorch#195338 aminmax": case(
        "torch",
        aminmax,
        inputs={"x": Float((4,)), "low": Float(()), "high": Float(())},
        mutates=["low", "high"],
        grad_order=0,
        errors=[Raises(RuntimeError, inputs={"high": "low"})],
    ),
    "pytorch#149468 a fake's strides": case("torch", lambda x: doubled(x), grad_order=0),
    "Paddle#79351 relu": case(
        "paddle", lambda x: paddle.nn.functional.relu(x), reference=lambda _, x: np.maximum(x, 0), **EXTREMES
    ),
    "pytorch#48641 sinh": case("torch", lambda x: x.sinh(), reference=lambda _, x: np.sinh(x), **EXTREMES),
    "pytorch#193781 minimum": case(
        "torch", lambda x, y: x.minimum(y), inputs=PAIR, reference=lambda _, x, y: np.minimum(x, y), **EXTREMES
    ),
    "jax#40409 log_softmax": case("jax", jax.nn.log_softmax, inputs={"x": Float((70_000,))}, dtypes=["float16"]),
    "jax#40626 scatter max": case(
        "jax",
        lambda x, i, u: x.at[i].max(u, mode="clip"),
        inputs={"x": Float((5,)), "i": Index((3,), outside=True), "u": Float((3,))},
    ),
}


def found(cls, route):
    """Each kind of failure on the route, with the first probe that shows it."""
    (declared,) = declaration.read(cls(), "Bug")
    checks = [check for check in declared.checks() if check.route == route]
    kinds = {}
    for record in engine.run(declared, Options(shrink=False), checks):
        if record.status == "failed":
            kinds.setdefault(f"{record.variant or route}, order {record.order}: {record.symptom}", record.probe)
    return "; ".join(f"{kind} on {probe}" for kind, probe in kinds.items()) or "MISSED"


if __name__ == "__main__":
    rows = [(name, found(*bug)) for name, bug in BUGS.items() if all(word in name for word in sys.argv[1:])]
    print(tabulate(rows, ["bug", "found"], "github"))
    sys.exit(any(row[1] == "MISSED" for row in rows))
