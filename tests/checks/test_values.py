"""Wrong values are caught and located; right ones pass, however awkward."""

import numpy as np
import pytest

from optest import Float, Int, Tolerance

HALF = ("float16", "bfloat16")
ALL = ("float64", "float32", *HALF)


def in_float32(function):
    """Compute as an honest half-precision kernel does."""

    def wide(array):
        return array.astype(np.promote_types(np.float32 if array.itemsize == 2 else array.dtype, np.float32))

    def kernel(x):
        return function(wide(x)).astype(x.dtype)

    def gradient(rule):
        return lambda x, out_grad: {"x": rule(wide(x), wide(out_grad)).astype(x.dtype)}

    return kernel, gradient


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def softmax_gradient(x, dy):
    y = softmax(x)
    return y * (dy - (dy * y).sum(-1, keepdims=True))


@pytest.mark.parametrize("factor", [1, 0, -1, 100, 1.1])
def test_a_scaled_softmax_gradient_fails_in_every_dtype(run, make, factor):
    kernel, gradient = in_float32(softmax)
    case = make(
        kernel, gradient(lambda x, dy: factor * softmax_gradient(x, dy)), dtypes=ALL, inputs={"x": Float((20, 30))}
    )
    records = run(case, probes=("base",))
    assert records.where(order=0).statuses == {"passed"}
    assert records.where(order=1).statuses == {"passed" if factor == 1 else "failed"}
    assert len(records.where(order=1)) == 4


@pytest.mark.parametrize(("size", "error"), [(100, 1e-7), (10_000, 1e-5)])
def test_one_wrong_element_is_named(run, make, size, error):
    factors = np.ones(size)
    factors[size // 3] += error

    def gradient(x, out_grad):
        return {"x": out_grad * np.exp(x) * factors}

    case = make(lambda x: np.exp(x), gradient, inputs={"x": Float(size)}, dtypes=("float64",))
    (record,) = run(case, probes=("base",)).failed
    assert (record.worst["name"], record.worst["index"]) == ("x", [size // 3])
    assert record.worst["actual"] / record.worst["expected"] - 1 == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("error", [0, 1e-8])
def test_a_tiny_error_in_every_element_of_a_long_sum(run, make, error):
    def gradient(x, out, out_grad):
        return {"x": out_grad * x / out * (1 + error)}

    case = make(lambda x: np.sqrt((x * x).sum()), gradient, inputs={"x": Float(50_000)}, dtypes=("float64",))
    assert run(case, probes=("base",)).where(order=1).statuses == {"failed" if error else "passed"}


def test_a_tiny_error_in_one_of_two_inputs_is_seen_at_every_seed(run, make):
    def gradient(x, y, out_grad):
        return {"x": out_grad * y * (1 + 1e-8), "y": out_grad * x}

    case = make(lambda x, y: x @ y, gradient, inputs={"x": Float(5000), "y": Float(5000)}, dtypes=("float64",))
    for seed in range(20):
        assert [record.worst["name"] for record in run(case, probes=("base",), seed=seed).failed] == ["x"]


@pytest.mark.parametrize("right", [True, False])
def test_a_small_gradient_hides_under_no_floor(run, make, right):
    def gradient(out_grad):
        return {"x": out_grad * (1e-6 if right else 0), "y": out_grad}

    case = make(lambda x, y: 1e-6 * x + y, gradient, inputs={"x": Float(9), "y": Float(9)})
    assert run(case, probes=("base",)).where(order=1).statuses == {"passed" if right else "failed"}


@pytest.mark.parametrize("slope", [1, 2])
def test_a_huge_offset_neither_fails_nor_blinds(run, make, slope):
    case = make(lambda x: x + 1e12, lambda out_grad: {"x": slope * out_grad}, dtypes=("float64",))
    assert run(case, probes=("base",)).where(order=1).statuses == {"passed" if slope == 1 else "failed"}


def test_an_oracle_that_cannot_see_says_so(run, make):
    def untraceable(x):
        return np.frompyfunc(np.sin, 1, 1)(x).astype(float) + 1e13

    case = make(untraceable, lambda x, out_grad: {"x": out_grad * np.cos(x)}, dtypes=("float64",))
    records = run(case, probes=("base",))
    (record,) = records.where(order=1)
    assert record.status == "inconclusive" and "too uncertain" in record.message
    assert len(records.result.skipped) == 1


@pytest.mark.parametrize("shape", [(), (5,)])
def test_the_cotangent_has_a_negative_element(run, make, shape):
    for seed in range(5):
        case = make(lambda x: 2 * x, lambda out_grad: {"x": 2 * abs(out_grad)}, inputs={"x": Float(shape)})
        assert run(case, probes=("base",), seed=seed).where(order=1).statuses == {"failed"}


@pytest.mark.parametrize("honest", [True, False])
def test_half_precision_sums(run, make, honest):
    def kernel(x):
        return x.astype(np.float32).sum(0).astype(x.dtype) if honest else np.add.accumulate(x)[-1]

    case = make(kernel, reference=lambda x: x.sum(0), inputs={"x": Float((3000, 8), low=0)}, dtypes=HALF)
    assert run(case, probes=("base",)).statuses == {"passed" if honest else "failed"}


def test_cancellation_that_the_inputs_cause_is_allowed(run, make):
    def centred(x):
        return x - x.mean(-1, keepdims=True)

    assert not run(make(centred, inputs={"x": Float((4, 50), 1000, 1001)})).problems
    assert run(make(lambda x: centred(x) * 1.1, reference=centred, inputs={"x": Float((4, 50), 1000, 1001)})).failed


@pytest.mark.parametrize("conjugate", [True, False])
def test_complex_gradients_conjugate_the_derivative(run, make, conjugate):
    def gradient(x, out_grad):
        return {"x": out_grad * (np.conj(np.cos(x)) if conjugate else np.cos(x))}

    records = run(make(lambda x: np.sin(x), gradient, dtypes=("complex128", "complex64")), probes=("base",))
    assert records.where(order=1).statuses == {"passed" if conjugate else "failed"}
    for record in records.failed:
        assert abs(complex(record.worst["expected"])) == pytest.approx(abs(complex(record.worst["actual"])), rel=1e-4)


@pytest.mark.parametrize("wrong", [None, "x", "out_grad"])
@pytest.mark.parametrize("float32_only", [False, True])
def test_order_two_is_judged_for_inputs_and_cotangents(run, make, wrong, float32_only):
    def kernel(x):
        assert x.dtype == np.float32 or not float32_only
        return np.sin(x)

    def second(x, out_grad, x_grad_grad):
        right = {"x": -np.sin(x) * out_grad * x_grad_grad, "out_grad": np.cos(x) * x_grad_grad}
        return {name: value * (1.01 if name == wrong else 1) for name, value in right.items()}

    dtypes = ("float32",) if float32_only else ("float64", "float32")
    case = make(
        kernel,
        lambda x, out_grad: {"x": out_grad * np.cos(x)},
        second=second,
        reference=lambda x: np.sin(x),
        dtypes=dtypes,
    )
    records = run(case, probes=("base", "zeros"))
    assert records.where(order=1).statuses == {"passed"}
    assert records.where(order=2).statuses == {"failed" if wrong else "passed"}
    assert {record.worst["name"] for record in records.failed} == ({wrong} if wrong else set())


def test_a_fault_in_one_dtype_stays_in_that_dtype(run, make):
    def gradient(x, out_grad):
        return {"x": out_grad * 2 * x * (1.5 if x.dtype == np.float64 else 1)}

    records = run(make(lambda x: x * x, gradient), probes=("base",))
    assert [record.dtype for record in records.failed] == ["float64"]
    assert records.where(dtype="float32").statuses == {"passed"}


def test_the_kernel_is_not_the_truth_for_the_composite(run, make):
    case = make(
        lambda x: x * x, lambda x, out_grad: {"x": out_grad * x}, composite=lambda x, out_grad: {"x": out_grad * x * 2}
    )
    records = run(case, probes=("base",)).where(order=1)
    assert records.where(route="composite").statuses == {"passed"}
    assert records.where(route="kernel").statuses == {"failed"}
    for record in records.failed:
        assert "The composite route is right" in record.message
        assert record.wrong == {"count": 24, "of": 24} and len(record.error_map["cells"]) == 4


@pytest.mark.parametrize(
    ("kernel", "symptom"),
    [
        (lambda x: x[:, :1] * 2, "shape"),
        (lambda x: (x * 2, x), "shape"),
        (lambda x: x.astype(np.float64) * 2, "dtype"),
        (lambda x: np.where(x > 1, np.nan, x * 2), "nonfinite"),
        (lambda x: np.multiply(x, 2, out=x), "mutation"),
        (lambda x: x.nothing, "error"),
    ],
)
def test_form_is_checked_before_values(run, make, kernel, symptom):
    records = run(make(kernel, reference=lambda x: x * 2, dtypes=("float32",)), probes=("base",))
    assert [record.symptom for record in records] == [symptom]
    assert len(records.result.failures) == 1


def test_nan_must_be_where_the_reference_has_it(run, make):
    def log(x):
        return np.log(x)

    assert not run(make(log, lambda x, out_grad: {"x": out_grad / x}), probes=("base",)).problems
    assert run(make(lambda x: np.log(abs(x)), reference=log), probes=("base",)).statuses == {"failed"}
    assert run(make(log, inputs={"x": Float(4, high=-1)}), probes=("base",)).statuses == {"inconclusive"}


@pytest.mark.parametrize("right", [True, False])
def test_integers_are_exact(run, make, right):
    def kernel(x):
        return x // 2 if right else (x / 2).astype(x.dtype)

    case = make(kernel, reference=lambda x: x // 2, inputs={"x": Int(40)}, dtypes=("int32", "int64"))
    assert run(case, probes=("base",)).statuses == {"passed" if right else "failed"}


def test_an_output_may_have_a_dtype_of_its_own(run, make):
    declared = {"reference": lambda x: x, "dtypes": ("float64",)}
    assert run(make(lambda x: x.astype(np.float16), **declared)).failed
    assert not run(make(lambda x: x.astype(np.float16), out_dtypes="fp16", **declared)).problems


def test_an_override_applies_where_it_says_and_is_recorded(run, make):
    loose = Tolerance(rtol=1e-2, dtype="fp32", reason="a table of three digits")
    records = run(make(lambda x: x * 1.001, reference=lambda x: x, tolerance=loose), probes=("base",))
    assert [record.dtype for record in records.failed] == ["float64"]
    (record,) = records.where(dtype="float32")
    assert record.overrides == [{"source": "case", "reason": "a table of three digits", "values": {"rtol": 1e-2}}]


def test_an_override_reaches_gradients_and_can_tighten(run, make):
    def case(**attributes):
        return make(lambda x: x * x, lambda x, out_grad: {"x": out_grad * x * 2.000004}, **attributes)

    assert [record.dtype for record in run(case(), probes=("base",)).failed] == ["float64"]
    assert not run(case(tolerance=Tolerance(rtol=1e-4, reason="loose")), probes=("base",)).problems
    tight = Tolerance(rtol=2e-7, scale=0, conditioning=0, dtype="float32", reason="tight")
    assert len(run(case(tolerance=tight), probes=("base",)).failed) == 2


def test_a_naive_reference_is_not_held_against_the_kernel(run, make):
    def naive(x):
        return np.log(1 - 1 / (1 + np.exp(-x)))

    assert not run(make(lambda x: -np.logaddexp(0, x), reference=naive)).problems
    assert run(make(lambda x: -np.logaddexp(0, x) * 1.001, reference=naive)).where(probe="base").statuses == {"failed"}


@pytest.mark.parametrize("inputs", [Int((4, 6)), np.arange(12).reshape(3, 4) // 2])
@pytest.mark.parametrize("right", [True, False])
def test_an_integer_op_of_one_input_is_no_tie_break(run, make, inputs, right):
    def kernel(x):
        assert x.dtype == np.int32
        return x.cumsum(-1) if right else x

    case = make(kernel, reference=lambda x: x.cumsum(-1), inputs={"x": inputs}, dtypes=("int32",))
    assert [record.symptom for record in run(case, probes=("base",))] == ["" if right else "value"]


@pytest.mark.parametrize("error", [0, 1e-3])
def test_rounding_may_collect_on_the_maximum_of_a_long_row(run, make, error):
    def logsumexp(x):
        return np.log(np.exp(x - x.max(-1, keepdims=True)).sum(-1)) + x.max(-1)

    def gradient(x, out_grad):
        shares = softmax(x) * out_grad[:, None]
        through_the_maximum = (x == x.max(-1, keepdims=True)) * (out_grad - shares.sum(-1))[:, None]
        return {"x": (shares + through_the_maximum) * (1 + error * (x.dtype == np.float32))}

    records = run(make(logsumexp, gradient, inputs={"x": Float((16, 5000))}, dtypes=("float32",)), probes=("base",))
    assert records.where(order=1).statuses == {"failed" if error else "passed"}
