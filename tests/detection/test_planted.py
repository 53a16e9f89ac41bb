"""optest catches each planted fault of the detection benchmark, and passes each correct kernel."""

import sys
from pathlib import Path

import pytest

# The benchmarks are not installed. Appending leaves an installed optest in front of the one beside them.
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.detection.correct import CORRECT
from benchmarks.detection.faults import KINDS
from benchmarks.detection.faults.magnitudes import BELOW_THE_FLOOR
from benchmarks.detection.through_optest import check
from optest import Tolerance
from optest.results.records import NOT_APPLICABLE

FAULTS = [fault for faults in KINDS.values() for fault in faults]
KERNELS = [kernel for kernels in CORRECT.values() for kernel in kernels]


def expected(fault):
    return pytest.param(fault, marks=pytest.mark.xfail(bool(fault.limit), reason=fault.limit, strict=True))


@pytest.mark.parametrize("fault", [*map(expected, FAULTS)], ids=lambda fault: fault.title)
def test_the_fault_is_caught(fault):
    failures = [record for record in check(fault.wrong, until_failure=True) if record.status == "failed"]
    assert failures
    # A slip in the planted code would raise, and pass for a catch.
    assert (failures[0].symptom == "error") == fault.raises, failures[0].message


@pytest.mark.parametrize(
    "fault", [fault for fault in FAULTS if fault.limit == BELOW_THE_FLOOR], ids=lambda fault: fault.title
)
def test_a_floor_of_zero_shows_what_the_default_hides(fault):
    def failing(kernel):
        records = check(kernel, tolerance=Tolerance(floor=0, reason="the op exists to be accurate near 0"))
        return {record.probe for record in records if record.status == "failed"}

    assert "tiny" in failing(fault.wrong)
    assert not failing(fault.twin)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.title)
def test_the_correct_kernel_passes(kernel):
    records = check(kernel)
    unwanted = [x for x in records if x.status != "passed" and not x.message.startswith(NOT_APPLICABLE)]
    assert [(record.order, record.probe, record.message) for record in unwanted] == []
    assert [record.order for record in records if record.probe == "base"] == list(range(len(kernel.rules)))


def test_every_twin_is_among_the_correct_kernels():
    rules = {kernel.title: kernel.rules for kernel in KERNELS}
    assert [fault.title for fault in FAULTS if rules[fault.twin.title] != fault.twin.rules] == []
