"""Cases that do not pass."""

import time
from pathlib import Path

import faulty_cases
import op_cases
import tolerance_cases

from optest import Float


def shifted_square(x):
    with Path("sizes.txt").open("a") as file:
        print(x.size, file=file)
    return x * x + 1


class TestShifted(faulty_cases.Squaring):
    """Its fault is in further_faults.toml, which is read only if it is named."""

    op_type = "shifted_square"
    python_api = {"numpy": shifted_square}
    grad_order = 0
    skip_probes = {"shapes": "any other size in sizes.txt then comes from shrinking"}


class TestLarge(tolerance_cases.TestRtol):
    """It is broken under a limit of fewer elements."""

    inputs = {"x": Float((6000,))}


class TestHanging(TestShifted):
    op_type = "slow_square"
    python_api = {"numpy": lambda x: time.sleep(20) or x * x}


class TestWithoutRtol(tolerance_cases.TestRtol):
    tolerance = ()


class TestWithoutScale(tolerance_cases.TestScale):
    tolerance = ()


class TestWithoutFloor(tolerance_cases.TestFloor):
    tolerance = ()


class TestWithoutConditioning(tolerance_cases.TestConditioning):
    tolerance = ()


class TestWithoutProjectTolerance(tolerance_cases.TestProjectTolerance):
    op_type = "another_coarse_double"


class TestWithoutSkipProbes(op_cases.TestNegationInPlace):
    skip_probes = {}


class TestWithoutNoGradSet(op_cases.TestBlend):
    no_grad_set = set()


class TestWithoutOutDtypes(op_cases.TestBuckets):
    out_dtypes = None
