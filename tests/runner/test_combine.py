import pytest

from optest.report.coverage import measure
from optest.results.file import Part, PlainTest
from optest.results.records import EXPECTED_FAILURE


@pytest.fixture
def shard(project, record, run_of):
    """Stores shard I of 2, which has the check of order I."""

    def make(index, status="passed", *, suite="numpy", name=None, **rest):
        run = run_of(
            record(status, order=index, backend=suite),
            elsewhere=[record(order=3 - index, backend=suite)],
            shard=(index, 2),
            parts=(Part(suite, index, 2),),
            **rest,
        )
        return project.store(name or f"{suite}{index}", run)

    return make


def statuses(run):
    return sorted((item.backend, item.order, item.status) for item in run.records)


def test_a_shard_given_twice_counts_once(project, shard):
    assert (
        project.optest(
            "combine", shard(1), shard(2, suites=("catalog",)), shard(1, name="again"), "--out", "all"
        ).status
        == 0
    )
    assert statuses(project.read("all")) == [("numpy", 1, "passed"), ("numpy", 2, "passed")]
    assert project.read("all").suites == ("catalog",)


@pytest.mark.parametrize("step", [1, -1])
def test_a_second_try_does_not_hide_a_failure(project, shard, step):
    folders = [shard(1, "failed"), shard(2), shard(1, name="again")][::step]
    assert project.optest("combine", *folders, "--out", "all").status == 1
    assert statuses(project.read("all")) == [("numpy", 1, "failed"), ("numpy", 2, "passed")]


def test_a_missing_shard_fails_and_can_be_added_in_place(project, shard):
    status, output = project.optest("combine", shard(1), "--out", "numpy1")
    assert status == 1
    assert "shard 2/2" in output
    assert statuses(project.read("numpy1")) == [("numpy", 1, "passed"), ("numpy", 2, "not_run")]

    assert project.optest("combine", "numpy1", shard(2), "--out", "numpy1").status == 0
    assert statuses(project.read("numpy1")) == [("numpy", 1, "passed"), ("numpy", 2, "passed")]


def test_each_environment_needs_its_own_shards(project, shard):
    status, output = project.optest("combine", shard(1), shard(2), shard(1, suite="jax"), "--out", "all")
    assert status == 1
    assert "shard 2/2 of the suite jax" in output


def test_a_shard_that_did_not_finish_needs_a_rerun(project, shard):
    folders = [shard(1), shard(2, "not_run", incomplete="interrupted")]
    assert "did not finish" in project.optest("combine", *folders, "--out", "all").output
    assert project.optest("combine", *folders, shard(2, name="again"), "--out", "all").status == 0


def test_a_real_result_takes_the_place_of_a_skip(project, record, run_of):
    def environment(has, lacks, test):
        records = record(backend=has, variant="eager"), record("skipped", backend=lacks)
        return project.store(has, run_of(*records, tests={"t": PlainTest("t", test)}))

    folders = environment("jax", "torch", "passed"), environment("torch", "jax", "skipped")
    assert project.optest("combine", *folders, "--out", "all").status == 0
    assert statuses(project.read("all")) == [("jax", 1, "passed"), ("torch", 1, "passed")]
    assert project.read("all").tests["t"].status == "passed"


def test_a_wrong_input_leaves_the_output_as_it_was(project, shard):
    before = (project.root / shard(1) / "results.jsonl").read_bytes()
    for other, complaint in ((shard(2, seed=1), "different seeds"), ("nowhere", "no results at")):
        status, output = project.optest("combine", "numpy1", other, "--out", "numpy1")
        assert status == 2
        assert complaint in output
    assert (project.root / "numpy1/results.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("probe", "message"),
    [("base", EXPECTED_FAILURE), ("large", EXPECTED_FAILURE), ("base", "the function's own forward is the truth")],
)
def test_a_check_that_did_not_pass_keeps_its_records_and_its_state(project, record, run_of, probe, message):
    records = [record("skipped", probe=probe, message=message)]
    records += [record(probe=other) for other in ("base", "large", "unchanged") if other != probe]
    twin = record(op="right")
    project.store("lacking", run_of(record("skipped", message="numpy is not installed"), twin))
    for name in ("one", "again"):
        project.store(name, run_of(*records, twin))
    assert project.optest("combine", "lacking", "one", "again", "--out", "all").status == 0
    assert project.untimed("all") == project.untimed("one")
    assert {each.check.op: each.state for each in measure(project.read("all")).verdicts} == {
        "dot": "skipped",
        "right": "passed",
    }


def test_a_pass_elsewhere_does_not_hide_an_expected_failure(project, record, run_of):
    project.store("passed", run_of(record()))
    project.store("expected", run_of(record("skipped", message=EXPECTED_FAILURE)))
    project.optest("combine", "passed", "expected", "--out", "all")
    assert project.untimed("all") == project.untimed("expected")
