import numpy as np

from optest.engine import strength
from optest.results import tolerance
from optest.samples.point import Stage

CASES = """
class TestSquare(Square):
    pass

class TestMeanOfCentred(OpTest):
    op_type = "mean_of_centred"
    python_api = {"numpy": lambda x: (x - x.mean(-1, keepdims=True)).mean(-1)}
    inputs = {"x": Float((4, 8))}
    dtypes = ("float32",)
    grad_order = 0

    def reference(self, x):
        return np.mean(x - np.mean(x, -1, keepdims=True), -1)
"""


def test_strength_tells_a_weak_case_from_a_strong_one(project):
    project.cases("test_ops.py", CASES)
    done = project.optest("run", "-n", 1, "--strength", "--probe", "base")
    assert done.status == 0, done.output
    found = {(record.op, record.order): record.strength for record in project.read().records}
    for order in (0, 1):
        assert found["square", order]["seen"] == found["square", order]["planted"] >= 8
    weak = found["mean_of_centred", 0]
    assert weak["seen"] < weak["planted"] and not weak["missed"]
    assert any("all zeros" in survivor for survivor in weak["survivors"])
    for text in (done.output, (project.root / "reports/latest/coverage.md").read_text()):
        assert "TestMeanOfCentred" in text and "all zeros" in text


def test_a_blind_judge_misses_what_exceeds_the_policy():
    result = np.linspace(1, 2, 12).reshape(3, 4)
    stage = Stage(0, [result], ["x"], (0,), (0,), ["out"], [result.shape], ["float64"])
    policy = tolerance.POLICIES["float64"]
    blind, keen = (strength.measure([result], stage, policy, lambda _, sees=sees: sees) for sees in (False, True))
    assert blind["missed"] == blind["excess"] == len(blind["survivors"]) == keen["seen"] > 0
    assert not keen["missed"] and not keen["survivors"]
