"""`optest.check` fails each fault in the benchmark's model code, and passes each correct op."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytest.importorskip("torch")

# The benchmarks are not installed. Appending leaves an installed optest in front of the one beside them.
sys.path.append(str(Path(__file__).parents[2]))

import torch

from benchmarks.detection import flash_rule, through_torch
from benchmarks.detection.faults.precision import LOST_PRECISION
from benchmarks.detection.model_code import peers, pointers
from benchmarks.detection.model_code.kinds import CORRECT, KINDS
from benchmarks.detection.model_code.through_optest import check
from benchmarks.detection.parts import is_alarm
from benchmarks.detection.through_optest import declared_inputs

FAULTS = [fault for faults in KINDS.values() for fault in faults]
OPS = [op for ops in CORRECT.values() for op in ops]

# The probes that were made for a kind must see it alone. That also spares shrinking the failures of the others.
FAMILIES = {
    "stray writes": ["memory", "ragged_rows"],
    "stray reads": ["memory", "ragged_rows"],
    "unset memory": ["memory", "ragged_rows"],
    "other numbers of rows": ["rows"],
    "other integers": ["integers"],
    "outside the example's range": ["range"],
    "outer strides": ["swapped", "far_apart"],
    "circumstances of a call": ["calls"],
    "autotuning": ["tuning", "ragged_rows"],
}
PROBES = {fault.title: probes for kind, probes in FAMILIES.items() for fault in KINDS[kind] if not fault.limit}


def expected(item):
    mark = pytest.mark.xfail(bool(item.limit), reason=item.limit, raises=AssertionError, strict=True)
    is_tuned = any(item in (fault, fault.twin) for fault in KINDS["autotuning"])
    needs = pytest.mark.skipif(is_tuned and not find_spec("triton"), reason="triton is not installed")
    return pytest.param(item, marks=[mark, needs], id=item.title)


def failures(op, probes):
    return [record for record in check(op, probes=probes) if record.status == "failed"]


@pytest.mark.parametrize("fault", [*map(expected, FAULTS)])
def test_the_fault_is_caught(fault):
    # The probes of a large op take seconds, and add nothing once the given tensors have failed.
    found = failures(fault.wrong, probes=False) or failures(fault.wrong, PROBES.get(fault.title, True))
    # A slip in the planted code would raise, and pass for a catch.
    assert fault.raises in [record.symptom == "error" for record in found], [record.message for record in found]


@pytest.mark.parametrize("op", [*map(expected, OPS)])
def test_the_correct_op_passes(op):
    records = check(op)
    assert [(record.order, record.probe, record.message) for record in records if is_alarm(record)] == []
    assert {record.order for record in records if record.probe == "base"} == set(range(op.order + 1))


@pytest.mark.parametrize("peer", peers.PEERS)
def test_a_peer_sees_a_plain_fault_in_a_parameter(peer):
    assert [fault.title for fault in KINDS["module parameter"] if not peers.catches(peer, fault, 0)] == []


@pytest.mark.parametrize("kind", ["float32 through half precision", "optimizer steps", "half-precision accumulators"])
def test_the_flash_rule_sees_lost_precision_in_model_code(kind):
    assert [fault.title for fault in KINDS[kind] if not peers.catches(flash_rule.NAME, fault, 0)] == []


def test_the_flash_rule_holds_a_numpy_sum_to_a_float32_accumulator():
    (fault,) = [fault for fault in LOST_PRECISION if fault.mistake == "the accumulator is bfloat16"]
    arrays = declared_inputs(fault.twin)
    through_torch.twice_the_error(fault.twin, arrays, fault.twin)
    with pytest.raises(AssertionError, match="result 0 is off"):
        through_torch.twice_the_error(fault.wrong, arrays, fault.twin)


def test_a_stray_access_does_not_reach_memory_that_is_no_guard():
    memory = torch.ones(6).numpy()
    tensor, offsets = torch.from_numpy(memory[2:4]), torch.arange(-2, 4)
    pointers.store(tensor, offsets, torch.tensor(5.0))
    assert memory.tolist() == [1, 1, 5, 5, 1, 1]
    assert pointers.load(tensor, offsets).tolist() == [0, 0, 5, 5, 0, 0]
