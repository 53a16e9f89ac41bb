"""`judge(actual, expected)`: a pure function of arrays, which runs neither the op nor its reference."""

from optest.judge.compare import judge, wrong_elements
from optest.judge.expected import Expected, ExpectedArray
from optest.judge.verdict import Verdict

__all__ = ["Expected", "ExpectedArray", "Verdict", "judge", "wrong_elements"]
