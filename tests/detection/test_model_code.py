"""`optest.check` fails each fault in the benchmark's model code, and passes each correct op."""

import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

# The benchmarks are not installed. Appending leaves an installed optest in front of the one beside them.
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.detection.model_code import peers
from benchmarks.detection.model_code.kinds import CORRECT, KINDS
from benchmarks.detection.model_code.through_optest import check
from benchmarks.detection.parts import is_alarm

FAULTS = [fault for faults in KINDS.values() for fault in faults]
OPS = [op for ops in CORRECT.values() for op in ops]


def expected(item):
    mark = pytest.mark.xfail(bool(item.limit), reason=item.limit, raises=AssertionError, strict=True)
    return pytest.param(item, marks=mark, id=item.title)


def failures(op, probes):
    return [record for record in check(op, probes=probes) if record.status == "failed"]


@pytest.mark.parametrize("fault", [*map(expected, FAULTS)])
def test_the_fault_is_caught(fault):
    # The probes of a large op take seconds, and add nothing once the given tensors have failed.
    found = failures(fault.wrong, probes=False) or failures(fault.wrong, probes=True)
    # A slip in the planted code would raise, and pass for a catch.
    assert fault.raises in [record.symptom == "error" for record in found], [record.message for record in found]


@pytest.mark.parametrize("op", [*map(expected, OPS)])
def test_the_correct_op_passes(op):
    records = check(op)
    assert [(record.order, record.probe, record.message) for record in records if is_alarm(record)] == []
    assert {record.order for record in records if record.probe == "base"} == {0, 1}


@pytest.mark.parametrize("peer", peers.PEERS)
def test_a_peer_sees_a_plain_fault_in_a_parameter(peer):
    assert [fault.title for fault in KINDS["module parameter"] if not peers.catches(peer, fault, 0)] == []
