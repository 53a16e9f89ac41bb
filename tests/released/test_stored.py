"""Stored data keeps opening: results, known faults and a project's settings."""

from collections import Counter
from xml.etree import ElementTree


def assert_holds(events, stored):
    """Each stored event is there with all its fields, whatever else is."""
    assert stored
    for old in stored:
        assert any(old.items() <= new.items() for new in events), old


def test_report_opens_a_run(bare):
    folder = bare.root / "stored/whole"
    before = (folder / "results.jsonl").read_bytes()
    bare.expect(1, "optest report stored/whole --junit-xml junit.xml")
    cases = list(ElementTree.parse(bare.root / "junit.xml").iter("testcase"))
    endings = Counter(end.get("type") for case in cases for end in case if end.tag in ("failure", "error", "skipped"))
    assert (len(cases), endings) == (19, {"failed": 1, "known": 2, "skipped": 3, "unsupported": 1})
    coverage = (folder / "coverage.md").read_text(encoding="utf-8")
    for text in ("shifted_square", "multiplies by 3 and not by 2", "the factor has six decimals"):
        assert text in coverage
    assert "shifted_square" in (folder / "index.html").read_text(encoding="utf-8")
    assert len(list(folder.glob("reproduce/*.py"))) == 1
    assert (folder / "results.jsonl").read_bytes() == before


def test_combine_keeps_all_of_both_shards_and_diff_finds_them_equal_to_the_whole(bare):
    bare.expect(1, "optest combine stored/shard-1 stored/shard-2 --out both")
    for kind in ("result", "fault"):
        stored = bare.events("stored/shard-1", kind) + bare.events("stored/shard-2", kind)
        assert_holds(bare.events("both", kind), stored)
    assert bare.base("both") == bare.base("stored/whole")
    assert bare.events("both", "end")[0]["incomplete"] == ""
    bare.expect(0, "optest diff stored/whole both")


def test_diff_finds_the_failure_that_one_shard_lacks(project):
    assert "shifted_square" in project.expect(1, "optest diff stored/shard-1 stored/whole")


def test_a_case_stays_in_its_shard_and_a_new_run_loses_nothing(project):
    paths = (
        "faulty_cases.py op_cases.py::TestCubeElsewhere op_cases.py::TestDotByHand tolerance_cases.py::TestRtol "
        "failing_cases.py::TestShifted"
    )
    project.expect(1, f"optest run {paths} -n 1 --probe base --probe bounds --shard 2/2 --out new")
    assert project.base("new").items() >= project.base("stored/shard-2").items()
    assert not project.base("new").keys() & project.base("stored/shard-1").keys()
    entries = [[event["entry"] for event in project.events(folder, "fault")] for folder in ("new", "stored/shard-2")]
    assert_holds(*entries)
    project.expect(0, "optest diff stored/shard-2 new")
