"""The end of a script: source that runs the op, prints the observed and the right values, and compares them."""

from __future__ import annotations

from typing import Any

from optest import dtypes
from optest.explain.literals import literal
from optest.explain.shrink import Attempt
from optest.judge.verdict import describe
from optest.results.records import Record

_ERROR = """try:
    evaluate(function, arrays)
    observed = None
except Exception as error:
    observed = error
print("observed:", repr(observed) if observed else "a result")
print("right:    a result")
shows = observed is not None"""


def observation(record: Record, failure: Attempt, order: int, standalone: bool, member: str) -> str:
    """Source that prints what is wrong, and sets `shows`. `member` picks the sample's results from a batch."""
    verdict, stage = failure.verdict, failure.point.stage(order)
    name = verdict.name
    if record.symptom == "error":
        return _ERROR
    if record.symptom == "stray_write":
        written = "evaluate(function, arrays) and sum(mark.written for mark in watch.memory.marks())"
        return _report("the elements written outside the buffers", written, "0", "observed != right")
    if not name:
        observed, right, shows = "len(evaluate(function, arrays))", str(len(stage.names)), "observed != right"
        return _report("the number of outputs", observed, right, shows)
    if record.symptom == "mutation":
        position = stage.argument_names.index(name)
        after = (
            f"evaluate(function, arrays) and np.array(seen[{position}].tolist())"
            if standalone
            else f"evaluate(function, arrays, audit=True)[{position}]"
        )
        before = f"before = arrays[{position}].copy()\n"
        return before + _report(f"{name} after the call", after, "before", "not np.array_equal(observed, right)")
    position = stage.names.index(name)
    result, what = f"evaluate(function, arrays)[{position}]{member}", describe(name, order)
    if record.symptom == "shape":
        return _report(f"the shape of {what}", f"{result}.shape", str(stage.shapes[position]), "observed != right")
    if record.symptom == "dtype":
        right = stage.dtypes[position] or dtypes.name_of(failure.point.outputs[position])
        return _report(f"the dtype of {what}", f"{result}.dtype.name", repr(right), "observed != right")
    if record.symptom == "unrepeatable":
        return _report(f"{what}, in two runs", result, result, "not np.array_equal(observed, right)")
    worst = verdict.worst or {}
    index, allowed = tuple(worst["index"]), float(worst["allowed"])
    if verdict.terms:
        terms = " + ".join(f"{sign} * results[{which}]{member}.ravel()[{at}]" for sign, which, at in verdict.terms)
        report = _report(
            "the sum over the tied values",
            f"float({terms})",
            _number(worst["expected"]),
            f"not abs(observed - right) <= {allowed:.3g}",
        )
        return f"results = evaluate(function, arrays)\nprint({what + ':'!r}, results[{position}].tolist())\n{report}"
    element, right = f"[{', '.join(map(str, index)) or '()'}]", _number(worst["expected"])
    if isinstance(worst["expected"], str) or worst["expected"] == worst["actual"]:
        # NaN, an infinity, or a zero of the other sign.
        right, shows = f"complex({worst['expected']!r}).real", "str(observed.real) != str(right)"
        if "j" not in str(worst["expected"]):
            return _report(f"{what} at {list(index)}", f"{result}{element}.item()", right, shows)
        right = _number(worst["expected"])
    if verdict.right is None or verdict.right.size > 1024:
        shows = f"not abs(observed - right) <= {allowed:.3g}"
        return _report(f"{what} at {list(index)}", f"{result}{element}.item()", right, shows)
    shows = f"not np.abs(observed{element}.item() - {right}) <= {allowed:.3g}"
    whole = f"np.array({literal(verdict.right, digits=10 if order else 15)})"
    return _report(f"{what}, wrong at {list(index)}", result, whole, shows, ".tolist()")


def _report(what: str, observed: str, right: str, shows: str, as_text: str = "") -> str:
    return "\n".join(
        [
            f"observed = {observed}",
            f"right = {right}",
            f"print({what!r})",
            f'print("observed:", observed{as_text})',
            f'print("right:   ", right{as_text})',
            f"shows = {shows}",
        ]
    )


def _number(value: Any) -> str:
    return f"complex({value!r})" if isinstance(value, str) else repr(value)
