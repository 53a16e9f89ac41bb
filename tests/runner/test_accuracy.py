import json

import pytest

from optest.results import file as results

# A float16 polynomial of positive terms. The kernel computes in `inside`, and so rounds once or at each step.
CASES = """
def polynomial(x):
    return (((((x * x + 1) * x + 1) * x + 1) * x + 1) * x + 1) * x * x * x


def kernel(inside):
    op = prim.Op("polynomial")

    @op.kernel
    def _(x):
        return polynomial(x.astype(inside)).astype(x.dtype)

    return {{"numpy": op}}


class TestTwin(OpTest):
    op_type = "twin"
    python_api = kernel(np.float32)
    inputs = {{"x": Float((64, 64), low=0.5, high=1.5)}}
    dtypes = ("float16",)
    grad_order = 0

    def reference(self, x):
        return polynomial(x)


class TestChanged(TestTwin):
    op_type = "changed"
    python_api = kernel(np.{inside})
"""
ONLY = ("--probe", "base", "--route", "kernel", "-n", 1)


def errors(count=4096, **arrays):
    fields = {"count": count, "level": "once", "term": ""}
    return {name: {"worst": worst, "rms": rms, **fields} for name, (worst, rms) in arrays.items()}


def test_diff_lists_a_kernel_that_rounds_more_often_and_not_its_twin(project):
    for out, inside, seed in (("old", "float32", 0), ("new", "float16", 1)):
        project.cases("test_polynomial.py", CASES.format(inside=inside))
        status, output = project.optest("run", *ONLY, "--seed", seed, "--out", out)
        assert status == 0, output
    status, output = project.optest("diff", "old", "new")
    assert status == 0
    assert "Less accurate (1):\n  test_polynomial.TestChanged" in output
    assert "Twin" not in output
    assert output.endswith("1 passing check became less accurate. No regression.\n")
    assert "accurate" not in project.optest("diff", "new", "old").output
    assert "| twin | kernel forward | 0.5 / 0." in (project.root / "new/coverage.md").read_text("utf-8")


def test_the_project_may_demand_one_rounding_without_a_reason(project):
    project.write("pyproject.toml", '[[tool.optest.tolerance]]\nrounds = "once"\ndtype = "float16"')
    project.cases("test_polynomial.py", CASES.format(inside="float16"))
    assert project.optest("run", *ONLY).status == 1
    assert {item.op: item.status for item in project.read().records} == {"twin": "passed", "changed": "failed"}
    assert "| rounds = once |  |" in (project.root / "reports/latest/coverage.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("old", "new", "place", "listed"),
    [
        ((0.5, 0.28), (2, 0.6), {}, True),
        ((0.5, 0.28), (1, 0.4), {}, False),
        ((0, 0), (0.5, 0.29), {}, False),
        ((0.5, 0.28), (2, 0.6), {"judged": 30}, False),
        ((0.5, 0.28), (6, 3), {"judged": 30}, True),
        ((0.5, 0.28), (100, 1.6), {}, False),  # One element has nearly all of the error.
        ((0.1, 0.1), (100, 100), {}, False),  # The array is one element, beside others that were judged.
        ((0.5, 0.28), (4, 1.2), {"dtype": "float32"}, False),
        ((0.5, 0.28), (12, 3), {"dtype": "float32"}, True),
        ((0.5, 0.28), (12, 3), {"dtype": "float64"}, False),
        ((0.5, 0.28), (1e308, 1e307), {}, True),
        ((0.5, 0.28), (6, 3), {"probe": "large"}, False),
        ((0.5, 0.28), (6, 3), {"status": "inconclusive"}, False),
        (None, (6, 3), {}, False),
        ((0.5, 0.28), None, {}, False),
    ],
)
def test_only_a_clear_loss_is_listed(project, record, run_of, old, new, place, listed):
    for name, given in (("old", old), ("new", new)):
        fields = {"dtype": "bfloat16", "judged": 4096} | place
        project.store(name, run_of(record(**fields, accuracy=given and errors(fields["judged"], x=given))))
    status, output = project.optest("diff", "old", "new")
    assert (status, "Less accurate (1)" in output) == (0, listed)


@pytest.mark.parametrize(("count", "listed"), [(4, False), (100, True)])
def test_a_small_array_beside_a_large_one_gets_the_margin_of_a_small_one(project, record, run_of, count, listed):
    for name, weight in (("old", (0.1, 0.07)), ("new", (2.6, 1.5))):
        accuracy = errors(x=(0.5, 0.28)) | errors(count, weight=weight)
        project.store(name, run_of(record(dtype="bfloat16", judged=4096, accuracy=accuracy)))
    assert ("RMS error of weight 0.07 -> 1.5 ULP" in project.optest("diff", "old", "new").output) == listed


def test_a_check_gets_one_line_and_the_largest_loss_comes_first(project, record, run_of):
    def made(**rms):
        arrays = {op: errors(x=(3 * each, 0.5 + each / 2), y=(3 * each, each)) for op, each in rms.items()}
        return [
            record(op=op, dtype="float16", variant="\x1b", judged=4096, accuracy=each) for op, each in arrays.items()
        ]

    project.store("old", run_of(*made(a=0.5, b=0.5, c=0.5)))
    project.store("new", run_of(*made(a=5, b=50, c=50), record("failed", op="c", dtype="float16", probe="zeros")))
    lines = project.optest("diff", "old", "new").output.split("\n\n")[1].splitlines()
    assert lines[0] == "Less accurate (2):"
    assert [line.rpartition(": ")[2] for line in lines[1:]] == [
        r"RMS error of y (\x1b) 0.5 -> 50 ULP",
        r"RMS error of y (\x1b) 0.5 -> 5 ULP",
    ]


def test_combine_keeps_accuracy_and_takes_runs_without_it(project, record, run_of):
    records = [record(accuracy=errors(x=(0.5, 0.28))), record(op="pow")]
    folders = [project.store(item.op, run_of(item)) for item in records]
    assert project.optest("combine", *folders, "--out", "both").status == 0
    assert project.read("both").records == records


@pytest.mark.parametrize(
    "damaged",
    [
        *(1, "x", [], {"x": None}, {"x": "y"}, {"x": {"worst": 1}}, {"x": errors(x=(1, 1))["x"] | {"level": []}}),
        *(errors(x=(1, bad)) for bad in ("1", None, True, -1, float("nan"), float("inf"), 10**400)),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_damaged_accuracy_costs_only_its_line(project, record, run_of, damaged):
    first, *rest = results.lines(run_of(record(accuracy=errors(x=(1, 1)))))
    line = json.dumps(json.loads(results.record_line(record(op="pow"))) | {"accuracy": damaged})
    project.write("out/results.jsonl", "".join([first, line + "\n", *rest]))
    status, output = project.optest("report", "out")
    assert status == 1
    assert "line 2" in output
    assert [item.op for item in project.read("out").records] == ["dot"]
