"""Each fault that needs a route or extreme values is caught there, and its twin passes."""

import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("jax")
sys.path.append(str(Path(__file__).parents[2]))

from benchmarks.detection.parts import is_alarm
from benchmarks.detection.routes.kinds import CORRECT, KINDS
from benchmarks.detection.routes.op import check
from optest.samples import probes

FAULTS = [pytest.param(kind, fault, id=fault.title) for kind, faults in KINDS.items() for fault in faults]


@pytest.mark.parametrize(("kind", "fault"), FAULTS)
def test_the_fault_is_caught_where_it_lies(kind, fault):
    def failures(probes):
        found = [record for record in check(fault.wrong, probes=probes) if record.status == "failed"]
        return [record for record in found if record.route == kind or record.probe in probes_of(kind)]

    found = failures(probes=False) or failures(probes=True)
    assert fault.raises in [record.symptom == "error" for record in found], [record.message for record in found]


def probes_of(kind):
    return probes.GROUPS.get(kind, ())


@pytest.mark.parametrize("op", CORRECT["twins"], ids=lambda op: op.title)
def test_the_twin_passes(op):
    records = check(op)
    assert [record.message for record in records if is_alarm(record) or record.status == "inconclusive"] == []
    judged = {record.route for record in records if record.status == "passed" and record.judged}
    assert judged == {"kernel", *op.options.get("routes", ())}
