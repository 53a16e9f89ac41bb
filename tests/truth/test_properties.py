"""Properties of the judge and the truth, over drawn inputs. Every run draws the same."""

from dataclasses import replace

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import optest
from optest import CheckError, dtypes, prim
from optest.judge import Expected, ExpectedArray, judge
from optest.results.tolerance import POLICIES

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
seeds, precisions = st.integers(0, 2**16), st.sampled_from(list(POLICIES))

FAULTS = {"float64": 2e-9, "float32": 1e-4, "float16": 0.04, "bfloat16": 0.3}
# Each smooth function with its slope.
SMOOTH = {
    "exp": (np.exp, np.exp),
    "cube": (lambda x: x * x * x, lambda x: 3 * x * x),
    "sinh": (np.sinh, np.cosh),
    "reciprocal": (lambda x: 1 / x, lambda x: -1 / (x * x)),
}
# What may stand in other elements: a value for the input, and the function and a valid slope there.
TROUBLE = {
    "nothing": (1.0, lambda x: x, 1.0),
    "a kink": (0.0, np.abs, 0.5),
    "a singularity": (0.0, np.sqrt, np.inf),
    "a mask value": (1.0, lambda x: np.full_like(x, -6e4), 0.0),
    "an infinite mask": (1.0, lambda x: np.full_like(x, -np.inf), 0.0),
    "a huge input": (-6e4, lambda x: x, 1.0),
}


def statuses(forward, backward, reference, x):
    """Of the forward and the gradient of a kernel that computes in float64 and rounds once."""

    def rounded(result):
        return tuple(map(rounded, result)) if isinstance(result, tuple) else result.astype(x.dtype)

    def wide(value):
        return tuple(map(wide, value)) if isinstance(value, tuple | list) else dtypes.widen(value)

    op = prim.Op("planted")
    op.kernel(lambda x: rounded(forward(wide(x))))
    op.grad.kernel(lambda x, out_grad: {"x": rounded(backward(wide(x), wide(out_grad)))})
    try:
        records = optest.check(op, x, reference=reference, probes=False)
    except CheckError as error:
        records = error.records
    return [record.status for record in records]


def drawn(seed, size=8):
    return np.random.default_rng(seed).uniform(0.5, 2, size)


def fault(dtype, size, wrong):
    """Factors that put one element well beyond the policy."""
    return np.where(np.arange(size) == 3, 1 + wrong * FAULTS[dtype], 1)


@quick
@given(
    seeds, precisions, st.sampled_from(list(SMOOTH)), st.sampled_from(list(TROUBLE)), st.integers(1, 200), st.booleans()
)
def test_trouble_elsewhere_never_changes_a_verdict(seed, dtype, name, trouble, count, wrong):
    (function, slope), (value, other, other_slope) = SMOOTH[name], TROUBLE[trouble]
    x, factors = dtypes.round_to(np.append(drawn(seed), [value] * count), dtype), fault(dtype, 8 + count, wrong)

    def reference(x):
        return np.concatenate([function(x[:8]), other(x[8:])])

    def backward(x, dy):
        return np.where(dy == 0, 0, dy * np.append(slope(x[:8]), [other_slope] * count)) * factors

    assert statuses(lambda x: reference(x) * factors, backward, reference, x) == ["failed" if wrong else "passed"] * 2


@quick
@given(
    seeds,
    st.sampled_from(["float64", "float32", "bfloat16"]),
    st.sampled_from(list(SMOOTH)),
    st.integers(-9, 9),
    st.booleans(),
)
def test_another_output_never_changes_a_verdict(seed, dtype, name, power, wrong):
    (function, slope), factors, scale = SMOOTH[name], fault(dtype, 8, wrong), 10.0**power
    found = statuses(
        lambda x: (function(x) * factors, scale * x),
        lambda x, dy: dy[0] * slope(x) * factors + scale * dy[1],
        lambda x: (function(x), scale * x),
        dtypes.round_to(drawn(seed), dtype),
    )
    assert found == ["failed" if wrong else "passed"] * 2


@quick
@given(
    seeds,
    st.sampled_from(["float64", "float32", "bfloat16"]),
    st.sampled_from(list(SMOOTH)),
    st.integers(-40, 40),
    st.integers(-40, 40),
    st.booleans(),
)
def test_rescaling_an_input_or_an_output_never_changes_a_verdict(seed, dtype, name, before, after, wrong):
    (function, slope), factors = SMOOTH[name], fault(dtype, 8, wrong)
    inner, outer = 2.0**before, 2.0**after
    found = statuses(
        lambda x: outer * function(x / inner) * factors,
        lambda x, dy: dy * outer / inner * slope(x / inner) * factors,
        lambda x: outer * function(x / inner),
        dtypes.round_to(inner * drawn(seed), dtype),
    )
    assert found == ["failed" if wrong else "passed"] * 2


@quick
@given(seeds, precisions, st.integers(1, 300), st.floats(0.01, 30))
def test_a_correctly_rounded_result_never_fails(seed, dtype, size, spread):
    def reference(x):
        weights = np.exp(x - x.max())
        return np.cumsum(x) * weights / weights.sum()

    def backward(x, dy):
        shares = np.exp(x - x.max()) / np.exp(x - x.max()).sum()
        scaled = dy * np.cumsum(x)
        return np.cumsum((dy * shares)[::-1])[::-1] + shares * (scaled - scaled @ shares)

    x = dtypes.round_to(spread * np.random.default_rng(seed).normal(size=size), dtype)
    assert "failed" not in statuses(reference, backward, reference, x)


@quick
@given(seeds, st.integers(2, 50), st.sampled_from([np.nan, np.inf, 1e3, 1.5]))
def test_the_judge_holds_each_element_to_its_own_allowance(seed, size, spoilt):
    rng = np.random.default_rng(seed)
    values, allowed = rng.normal(size=size), 10.0 ** rng.uniform(-9, 9, size)
    excused = (rng.random(size) < 0.5) & (np.arange(size) > 0)
    expected = Expected([ExpectedArray("out", values, allowed, excused={"kink": excused})])
    actual = np.where(excused, np.nan, values + allowed * rng.uniform(-0.99, 0.99, size))
    verdict = judge([actual], expected)
    assert (verdict.status, verdict.judged + sum(verdict.excused.values())) == ("passed", size)
    assert verdict == judge([actual.copy()], expected)
    actual[0] = values[0] + allowed[0] * spoilt
    assert judge([actual], expected).worst["index"] == [0]
    everything = replace(expected, arrays=[replace(expected.arrays[0], excused={"kink": np.ones(size, bool)})])
    assert judge([actual], everything).status == "inconclusive"
