"""Further routes and probes run only when asked for, and their excuses hide no fault."""

import numpy as np
import pytest

from optest import Float, prim
from optest.results import known
from optest.results.records import Record


def relu(make, slope, reference=lambda x: np.maximum(x, 0), **more):
    """Forward mode reads the second gradient kernel, so reverse mode stays right whatever the slope is."""
    return make(
        lambda x: np.maximum(x, 0),
        lambda x, out_grad: {"x": out_grad * (x > 0)},
        second=lambda x, x_grad_grad: {"x": None, "out_grad": (x_grad_grad * slope(x)).astype(x.dtype)},
        reference=reference,
        **{"routes": ["jvp"], "grad_order": 1, **more},
    )


def untraceable(x):
    return np.array([max(float(value), 0.0) for value in np.ravel(x)]).reshape(np.shape(x))


@pytest.mark.parametrize("at_zero", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("reference", [lambda x: np.maximum(x, 0), untraceable])
def test_any_slope_between_those_of_a_kink_is_valid_in_forward_mode(run, make, at_zero, reference):
    case = relu(make, lambda x: np.where(x == 0, at_zero, x > 0), reference)
    records = run(case, probes=("base", "zeros")).where(route="jvp")
    assert records.statuses == {"passed"} and ("float64 numpy jvp" in records[0].oracle) == (reference is untraceable)


@pytest.mark.parametrize("at_zero", [2.0, -1.0, np.nan])
def test_a_slope_beyond_those_is_not(run, make, at_zero):
    records = run(relu(make, lambda x: np.where(x == 0, at_zero, x > 0)), probes=("base", "zeros"))
    assert {(record.route, record.probe) for record in records.failed} == {("jvp", "zeros")}


@pytest.mark.parametrize("reference", [lambda x: np.maximum(x, 0), untraceable])
def test_a_wrong_tangent_beside_a_kink_is_seen(run, make, reference):
    case = relu(make, lambda x: (x > 0) * (1.001 if (x == 0).any() else 1), reference)
    assert {record.probe for record in run(case, probes=("base", "zeros")).where(route="jvp").failed} == {"zeros"}


@pytest.mark.parametrize(("at_zero", "failed"), [(1, set()), (2, {"zeros"})])
def test_a_point_where_one_output_jumps_is_a_piece_of_the_others_too(run, make, at_zero, failed):
    def forward(x):
        """Like the sign that a QR factorisation chooses."""
        return np.where(x == 0, 1, -1).astype(x.dtype) * np.stack([x, x + 1])

    def slope(x):
        return np.where(x == 0, at_zero, -1).astype(x.dtype)

    case = make(
        forward,
        lambda x, out_grad: {"x": out_grad.sum(0) * slope(x)},
        second=lambda x, x_grad_grad: {"x": None, "out_grad": np.stack([x_grad_grad * slope(x)] * 2)},
        reference=lambda x: np.where(x == 0, 1.0, -1.0) * np.stack([x, x + 1]),
        routes=["jvp"],
        grad_order=1,
    )
    records = run(case, probes=("base", "zeros")).where(route="jvp")
    assert len(records) == 2 * len(case.dtypes) and {record.probe for record in records.failed} == failed


@pytest.mark.parametrize("spreads", [False, True])
def test_infinite_slopes_that_cancel_along_the_tangents_excuse_only_their_own_output(run, make, spreads):
    def entropy(x):
        return (x * np.log(np.where(x == 0, 1, x))).sum(-1)

    def second(x, out_grad, x_grad_grad):
        tangent = (x_grad_grad * (np.log(x) + 1)).sum(-1)
        return {"x": None, "out_grad": tangent + 0 * tangent.sum() if spreads else tangent}

    def gradient(x, out_grad):
        return {"x": out_grad[..., None] * (np.log(x) + 1)}

    inputs = {"x": Float((200, 4), low=0, high=2)}
    case = make(entropy, gradient, second=second, reference=entropy, inputs=inputs, routes=["jvp"], grad_order=1)
    assert run(case, probes=("zeros",)).where(route="jvp").statuses == {"failed" if spreads else "passed"}


def test_a_route_that_the_op_or_the_backend_lacks_is_unsupported(run, make):
    case = make(lambda x: 2 * x, lambda out_grad: {"x": 2 * out_grad}, routes=["jvp", "vmap", "compiled"])
    records = run(case, probes=("base",))
    assert {(x.route, x.status) for x in records if x.route != "kernel"} == {(x, "unsupported") for x in case.routes}


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_every_nesting_is_a_variant_of_order_2(run, make, backend):
    pytest.importorskip(backend)
    sin = prim.sin if backend == "numpy" else lambda x: x.sin()
    case = make(lambda x: np.sin(x), python_api={backend: sin}, routes=["jvp"], grad_order=2)
    records = run(case, probes=("base",)).where(route="jvp", order=2, status="passed")
    assert {record.variant for record in records} == {"jvp of jvp", "jvp of vjp", "vjp of jvp"}


def test_extremes_run_only_when_asked_for(run, make):
    kernel, reference = (lambda x: np.where(x > 0, x, 0)), (lambda x: np.maximum(x, 0))
    assert run(make(kernel, reference=reference)).problems == []
    for records in (
        run(make(kernel, reference=reference, extra_probes=["extremes"])),
        run(make(kernel, reference=reference), all_probes=True),
    ):
        assert {record.probe for record in records.failed} == {"nan"}


@pytest.mark.parametrize(("error", "failed"), [(0, set()), (0.01, {"infinities"})])
def test_where_the_reference_has_no_limit_the_elements_beside_are_still_judged(run, make, error, failed):
    def kernel(x):
        return np.where(x == -np.inf, 0, x / (1 + np.exp(-x))) + x.dtype.type(error * (x == -np.inf).any())

    case = make(kernel, reference=lambda x: x / (1 + np.exp(-x)), inputs={"x": Float((3, 4))})
    assert {record.probe for record in run(case, probes=("infinities",)).failed} == failed


@pytest.mark.parametrize(("route", "explained"), [("kernel", True), ("composite", True), ("jvp", False)])
def test_an_entry_that_names_no_route_explains_no_failure_on_a_further_one(route, explained):
    record = Record("file.Case[x=3]", "op", "numpy", "float64", route, 1, False, "base", "failed", symptom="value")
    entry = known.KnownFault("id", "numpy", ("op",), ("value",), "why", case=("Case",))
    assert entry.explains(record) == explained
    assert known.KnownFault("id", "numpy", ("op",), ("value",), "why", route=(route,)).explains(record)


@pytest.mark.parametrize(("drops_nan", "failed"), [(False, set()), (True, {"nan"})])
def test_nan_is_demanded_only_where_the_result_depends_on_it(run, make, drops_nan, failed):
    def kernel(x):
        return np.where(np.arange(x.shape[1]) % 2, np.nan_to_num(x) if drops_nan else x, 0)

    case = make(kernel, reference=lambda x: x * (np.arange(x.shape[1]) % 2))
    assert {record.probe for record in run(case, probes=("nan",)).failed} == failed


@pytest.mark.parametrize(
    ("kernel", "reference", "failed"),
    [
        (lambda x: x.cumsum(1) + 0, lambda x: x.cumsum(1), set()),
        (lambda x: x.cumsum(1) + (x == 0), lambda x: x.cumsum(1), {"signed_zeros"}),
        (lambda x: x[:, ::-1] + 0, lambda x: x[:, ::-1], {"signed_zeros"}),
    ],
    ids=["a sum that starts from 0", "a wrong sum", "a copy that loses the sign"],
)
def test_the_sign_of_zero_is_free_in_a_running_sum(run, make, kernel, reference, failed):
    assert {
        record.probe for record in run(make(kernel, reference=reference), probes=("signed_zeros",)).failed
    } == failed


@pytest.mark.parametrize(("weight", "lost", "failed"), [(-0.5, False, set()), (0.5, True, {"signed_zeros"})])
def test_the_sign_of_zero_is_free_where_the_limit_depends_on_the_path(run, make, weight, lost, failed):
    def kernel(x, y):
        out = (1 - weight) * x + weight * y
        return out + 0 if lost else out

    def reference(x, y):
        return x / 2 + y / 2 if lost else x + weight * (y - x)

    case = make(kernel, reference=reference, inputs={"x": Float((3, 4)), "y": Float((3, 4))})
    assert {record.probe for record in run(case, probes=("signed_zeros",)).failed} == failed


def saturated(x, low=-(2**31), high=2**31 - 1):
    return np.clip(np.nan_to_num(x.astype("float64")), low, high).astype("int32")


@pytest.mark.parametrize(
    ("kernel", "reference", "fails"),
    [
        (saturated, lambda x: x.astype("int32"), False),
        (lambda x: saturated(x) + np.isinf(x).any(), lambda x: x.astype("int32"), True),
        (lambda x: np.where(np.isinf(x), 0, saturated(x)), saturated, True),
    ],
    ids=["another processor's cast", "wrong elements beside", "the reference saturates"],
)
def test_a_cast_to_an_integer_that_does_not_fit_may_give_anything(run, make, kernel, reference, fails):
    records = run(make(kernel, reference=reference, out_dtypes=("int32",)), probes=("infinities",))
    assert {record.status for record in records if record.probe == "infinities"} == {"failed" if fails else "passed"}
