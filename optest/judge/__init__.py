"""Pure functions of arrays, which run neither the op nor its reference.

expected     what results should be, and how far they may be from that
compare      holds results to it by three tests, and gives a summary
statistics   two of those tests: the RMS error and the signed mean
indices      positions of tied values
judgement    turns a summary into a `verdict`, with the `accuracy` and the words of `failures`
"""

from optest.judge.compare import Comparison, compare
from optest.judge.expected import Expected, ExpectedArray
from optest.judge.judgement import judge, verdict_of
from optest.judge.verdict import Verdict

__all__ = ["Comparison", "Expected", "ExpectedArray", "Verdict", "compare", "judge", "verdict_of"]
