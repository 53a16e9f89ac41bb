"""Every threshold of the truth, with its reason. The numbers that a user can override are in results/tolerance.py.

A unit roundoff is the largest relative error of one rounding. A step is a share of `Surface.reach`.
"""

import math
from typing import NamedTuple

EPS = 2.0**-52


class Effort(NamedTuple):
    # How often the reference is run: with noise, with real rounding, and on ordinary inputs.
    draws: int
    unfused: bool
    ordinary: int
    # The largest of all draws is typically this many times the largest so far.
    to_come: float
    # No further effort is spent on an error of this many allowances, which it would explain once in 10**9 elements.
    hopeless: float = math.inf


# Each effort only adds runs, so an allowance only grows, and a result that passes early would also pass the last.
EFFORTS = (
    Effort(0, False, 0, 1.0),
    Effort(1, False, 0, 2.0),
    Effort(1, True, 0, 2.0),
    Effort(2, True, 1, 1.6),
    Effort(4, True, 2, 1.4),
    Effort(8, True, 8, 1.25, hopeless=8),
    Effort(16, True, 8, 1.1, hopeless=2.5),
    Effort(32, True, 8, 1.0, hopeless=1.5),
    Effort(64, True, 8, 1.0, hopeless=1),
)
# Where each run is dear, none is spent beyond this effort if this share of a declared result's elements are off by so
# many times their own allowance and an ordinary one. Too few draws would explain a hundredth of that. Nor is any
# spent on a statistic of so many times its limit.
WHOLESALE_EFFORT, WHOLESALE_SHARE, WHOLESALE_ERROR, WHOLESALE_STATISTIC = 3, 1 / 8, 8, 16
# The declared inputs start at this effort, which makes their resolution a steady figure. Beyond so many draws, a
# derivative gets half as many again in which its errors cancel less.
STEADY_EFFORT, OWN_DRAWS = 4, 4
# Beyond this many elements each run is dear, and one draw is enough for that figure. Beyond the second count, only
# what is still needed is kept.
LARGE, HUGE = 2**16, 2**22

# The noise of a step. Operands of an addition get this share of its error, since another order of adding has other
# partial sums. Those of a sum or a matrix product get this share, since it may be added up in parts that are stored.
OF_ADDENDS, OF_TERMS = 0.5, 0.7
# A running sum of n terms loses about sqrt(n) times this many roundoffs of its accumulator. Beyond so many terms
# kernels add in blocks, and only the error in proportion to the terms grows further.
RUNNING_SUM, LONGEST_RUN = 0.75, 1024
# The result of a step that hides its own steps gets the error of this many.
HIDDEN_STEPS = 2
# Noise is scaled into this range, where it acts linearly and does not drown in float64's own rounding.
FAINTEST, FAINT = 2.0**-42, 2.0**-26
# A change of this many times the noise may be a jump at an exact tie. A draw that is this much stronger jumps alike.
JUMP, TWIN = 2**10, 1 + 2.0**-5
# A run without noise must agree with the truth this well: in general, and if it rounds constants or quantises.
FAITHFUL, ROUGHLY_FAITHFUL = 1e-6, 0.25

# An element may be off by this many times its largest change under noise, and under real rounding.
OF_DRAWS, OF_UNFUSED = 3, 2
# The RMS error may be this many times that of unfused code, forward and in a derivative. Fused kernels measure 0.6 to
# 1.4, and other formulas up to 2; a half-precision accumulator over 32 blocks measures 4.5.
RMS_RATIO = (2.0, 2.5)
# Noise is the worst case of each binade, and reaches operands too. Real rounding has this share of its RMS, and up to
# the second share of its spread in a mean.
REAL_OVER_NOISE, REAL_SPREAD = 0.5, 0.7
# A statistic may be this many standard deviations off, as so many draws estimate them.
DEVIATIONS, STEADY_DRAWS = 5, 16
# All elements may share this much of a roundoff, as from a constant. Truncation shares 0.7.
SHARED = 0.25
# Fewer elements than this do not average their rounding out.
MANY = 64

# A value this far below the terms that made it is zero but for float64's rounding.
VANISHED = 1e-13
# A derivative this far below them is zero as far as a slope can tell.
FLAT = 1e-10
# No floor is taken from more than this many times an array's typical size.
FLOOR_REACH = 4
# An element this many times below its array on all ordinary inputs is small by design. Its floor falls with this power.
BY_DESIGN, STEEPNESS = 256, 4
# Steps among float16's subnormal numbers each lose up to one of the smallest.
SUBNORMAL_STEPS = 16
# A float64 function that casts to float32 gets that tolerance as soon as it is off by so many allowances of float64.
ROUNDS_ITSELF = 1000
# Where no run of the reference can measure an allowance, it is this many times `rtol`.
UNMEASURED = 8

# A derivative is the truth for a narrower dtype if it is this exact. An independent one may miss a slope by this share.
GOOD_ENOUGH, SHARP = 1e-7, 1e-8
# Differences of float32 numbers resolve no finer than this.
ROUGH = 1e-3
# The error up to which a slope settles anything: as the only evidence, and as a check of an independent derivation.
ONLY_EVIDENCE, SECOND_OPINION = 1e-5, 1e-2
# A measured error times this is taken as its bound.
MARGIN = 4
# Steps: for two points and for four, where truncation meets float64's rounding; the ratio of successive steps; the
# shortest; the longest that cannot stride over a feature of the function; and the longest of all.
TWO_POINT_STEP, FIRST_STEP, STEP_RATIO = 2.0**-17, 2.0**-12, 8
SHORTEST, LONGEST_SAFE, LONGEST = 2.0**-39, 2.0**-3, 2.0**24
# The share of its terms that float64's rounding may leave in a slope.
OF_FLOAT64_TERMS = 64 * EPS
# An estimate whose error is below this share is trusted against those of shorter steps, which may sit on a stair.
TRUSTED = 1e-2
# A step of 1 moves a coordinate by at most this many times its size or its distance from a bound, and at least by this
# share of its size, or short steps would be rounded away.
MOST_REACH, LEAST_REACH = 16, 2.0**-8
# A point that is not smooth is confirmed this step away. A coordinate this near to a bound moves away from it.
ASIDE, NEAR_BOUND = 2.0**-10, 2.0**-5
# Coordinates whose weights differ by more than this get directions of their own, or the heavy would hide the light.
BAND, MOST_BANDS = 2.0**7, 8
# How many groups of coordinates are measured: at least, for a source, and with slopes alone on a probe and on the
# declared inputs. They may evaluate this many elements in all.
LEAST_GROUPS, SOURCE_GROUPS, PROBE_GROUPS, DECLARED_GROUPS, WORK = 16, 64, 128, 1024, 2e7
# A function of so many of the framework's ops is its author's, and no mere wrapper of an op that is under test.
COMPOSED = 4
# Slopes alone find up to so many wrong elements of each small array of the declared inputs, and otherwise one.
COUNTED = 8
# One search evaluates this many elements in all, but makes no fewer and no more calls than these.
SEARCH_WORK, LEAST_CALLS, MOST_CALLS = 2**29, 64, 2**15

# The pieces of a function are seen from this step away: far below any rounding but float64's, yet it breaks a long tie.
NEAR = 2.0**-36
# A second look from this many times as far tells a jump, which stays, from a slope, which grows, and from a pole.
FARTHER = 64
# Pieces that differ by less than this share are one piece. Secants tell them apart only to the second share.
SAME, SECANT = 1e-6, 1e-3
# By precision: a step that breaks a tie, and the share by which a smooth gradient may change over it.
CONTINUITY = {"float64": (NEAR, 64 * NEAR), "float32": (2.0**-16, 2.0**-16)}
# An infinite slope grows by this factor at least from nearer by, even that of x * log(x).
DIVERGING = 1.02
# The middle one of three tied values keeps its place in a third of all orders, so this many miss it once in 500,000.
ORDERS = 12
# A tangent may depend on many kinks at once, and gets this many moves before it is called wrong.
TANGENT_MOVES = 32
# So many elements that fit no piece seen are measured, and speak for the rest. So many are held to a kernel's choice.
APPEALS, HELD = 12, 4
# To measure one, ties are broken by this step at least, and so many secants sweep so many times as far.
LEAST_JITTER, SECANTS, SWEEP = 2.0**-32, 80, 8

# Values that are put in order move by this many ULP of a half precision, or of a wider dtype, in so many draws.
ORDER_ULPS, CHOICE_DRAWS = (2, 16), 16
# Equal inputs move apart by this share, which float64 just holds, and by up to so many times more.
UNTYING, UNTYING_RANGE = 2.0**-47, 256

# A reference whose sixth difference is between these shares of its size rounds to float32 inside. Below it is float64's
# rounding, and above it is a feature of the function. Its error times the last number bounds it.
LEAST_ROUGHNESS, MOST_ROUGHNESS, INEXACT_MARGIN = 1e-10, 1e-4, 10
# An error below this share of an element is float64's rounding.
EXACT = 1e-12
# A subnormal result of at least this many of the smallest steps must keep this share of its value.
KEPT_STEPS, KEPT_SHARE = 8, 3 / 4
# An extreme value is one whose square does not fit float16. Other values stand in for it, to show what it reaches.
EXTREME, IN_PLACE_OF_EXTREME, IN_PLACE_OF_NAN, IN_ANY_DOMAIN = 256, (0.7, 2.5), (0.7, 0.0, -1e30, 1e30), (1.0, 0.5, 2.0)
# These stand for zeros, and for those that are reached last. Products of three of them are still numbers.
BESIDE_ZERO = 1e-100, 1e-90
