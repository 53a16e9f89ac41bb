from dataclasses import replace

import pytest

from optest.errors import UsageError
from optest.results import known
from optest.results.file import Broken, Environment

ENTRY = """
[[fault]]
id = "dot-nan"
backend = "numpy"
version = ">=2.0,<=2.13.0"
op = "dot"
case = "TestD*"
route = "kernel"
variant = ""
order = [1, 2]
dtype = "fp64"
dynamic = false
probe = "zero*"
symptom = "nonfinite"
name = "x"
message = "is nan"
reason = '''Divides
by 零.'''
"""
FAULT = {"probe": "zeros", "symptom": "nonfinite", "worst": {"name": "x"}, "message": "x is nan"}


@pytest.fixture
def entries(project):
    return known.read(project.write("known_faults.toml", ENTRY))


@pytest.mark.parametrize("version", ["2.0", "2.13.0+cpu", "2.5.0a0+git1234", "2.6.0.dev20250101"])
def test_an_entry_matches_its_fault(entries, record, version):
    assert known.match(entries, record("failed", **FAULT), version).id == "dot-nan"


@pytest.mark.parametrize(
    "change",
    [
        *({"backend": "jax"}, {"op": "pow"}, {"case": "test_dot.Other"}, {"route": "composite"}, {"variant": "eager"}),
        *({"order": 0}, {"dtype": "float32"}, {"dynamic": True}, {"probe": "base"}, {"symptom": "value"}),
        *({"worst": {"name": "y"}}, {"worst": None}, {"message": "x is inf"}),
    ],
    ids=str,
)
def test_an_entry_hides_no_other_failure(entries, record, change):
    assert known.match(entries, record("failed", **FAULT | change), "2.5") is None


@pytest.mark.parametrize(
    ("wrong", "is_explained"),
    [
        ({"count": 2, "of": 8}, True),
        ({"count": 3, "of": 8}, False),
        ({"count": 1, "of": 8, "partial": 1}, False),
        (None, False),
    ],
    ids=str,
)
def test_an_entry_about_some_elements_hides_no_fault_of_more(project, record, wrong, is_explained):
    entries = known.read(project.write("known_faults.toml", ENTRY + "max_share = 0.25"))
    assert bool(known.match(entries, record("failed", **FAULT, wrong=wrong), "2.5")) == is_explained


@pytest.mark.parametrize("version", ["1.9", "2.13.1", "unknown"])
def test_an_entry_is_ignored_outside_its_versions(entries, record, version):
    assert known.match(entries, record("failed", **FAULT), version) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_from_windows_reads_the_same(entries, tmp_path, encoding):
    path = tmp_path / "other.toml"
    path.write_bytes(ENTRY.replace("\n", "\r\n").encode(encoding))
    assert known.read(path) == (replace(entries[0], source=path),)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("route =", "rout =", r"fault 1 \('dot-nan'\): unknown key 'rout'; did you mean 'route'"),
        ('symptom = "nonfinite"', "", "'symptom' is missing"),
        ('"nonfinite"', '"nan"', "unknown symptom 'nan'"),
        ('"numpy"', '"nunpy"', "unknown backend 'nunpy'"),
        ('"fp64"', '"fp65"', "unknown dtype"),
        ("dynamic = false", "max_share = 25", "at most 1, such as 0.25"),
        ("[1, 2]", '"1"', "'order' must be a whole number"),
        ("[1, 2]", "true", "'order' must be a whole number"),
        ("[1, 2]", "[]", "empty list"),
        (">=2.0,<=2.13.0", "2.13", "is not a range"),
        ("[[fault]]", "[fault]", "double brackets"),
        ("[[fault]]", "[[faults]]", "unknown key 'faults'"),
        ('op = "dot"', "op = dot", "not valid TOML.*line 6"),
    ],
)
def test_a_mistake_is_named(project, old, new, complaint):
    with pytest.raises(UsageError, match=f"known_faults.toml.*{complaint}"):
        known.read(project.write("known_faults.toml", ENTRY.replace(old, new)))


def test_entries_are_found_up_to_the_root_of_the_project(project):
    for name in ("known_faults", "inner/known_faults", "inner/a/known_faults/more", "inner/b/known_faults", "extra"):
        project.write(f"{name}.toml", ENTRY.replace("dot-nan", name))
    project.write("inner/pyproject.toml", "")
    found = known.for_case_file(project.root / "inner/a/test_dot.py", [project.root / "extra.toml"])
    assert [entry.id for entry in found] == ["inner/a/known_faults/more", "inner/known_faults", "extra"]


def test_an_id_is_used_once(project):
    with pytest.raises(UsageError, match="'dot-nan' is already used"):
        known.for_case_file(project.write("known_faults.toml", ENTRY * 2))


def test_an_entry_is_stale_only_if_its_fault_had_every_chance(entries, record, run_of):
    entry = entries[0].as_json() | {"all_cases": True}
    passed, other = record(probe="zeros"), record(order=2)

    def stale(*records, version="2.5", changes=(), **rest):
        faults = {"dot-nan": entry | dict(changes)}
        return known.stale(run_of(*records, faults=faults, environments=[Environment("numpy", version)], **rest))

    assert stale(passed) == ["dot-nan"]
    assert stale(passed, deselected=[record(dtype="float32")]) == ["dot-nan"]
    assert stale(passed, probes=("zeros",), changes={"probe": ["zeros"]}) == ["dot-nan"]

    assert not stale(passed, record("known", order=2, fault="an overlapping entry", **FAULT))
    assert not stale(passed, record("skipped", order=2))
    assert not stale(passed, record("crashed", order=2))
    assert not stale(record())
    assert not stale(passed, deselected=[other])
    assert not stale(passed, probes=("zeros",))
    assert not stale(passed, shard=(1, 2))
    assert not stale(passed, version="3.0")
    assert not stale(passed, incomplete="interrupted")
    assert not stale(passed, broken=[Broken("test_dot.py", "")])
    assert not stale(passed, changes={"all_cases": False})
    assert not stale(passed, changes={"intermittent": True})


def test_a_run_shows_known_faults_and_fails_once_they_are_mended(project):
    entry = '[[fault]]\nid = "slope"\nbackend = "numpy"\nop = "square"\nsymptom = "value"\nreason = "Too steep."'
    project.write("known_faults.toml", entry)
    project.cases("test_right.py", "class TestRight(Square): pass")
    wrong = project.cases(
        "test_wrong.py", "class TestWrong(Square):\n op_type = 'square'\n python_api = square(slope=3)"
    )
    quick = ("-n1", "--no-shrink")

    assert project.optest("run", *quick).status == 0
    assert {(item.fault, item.order) for item in project.read().records if item.status == "known"} == {("slope", 1)}
    assert project.optest("run", "test_right.py", *quick).status == 0

    wrong.unlink()
    status, output = project.optest("run", "test_right.py", *quick)
    assert status == 1
    assert "'slope' no longer fails" in output


def test_an_entry_hides_no_failure_in_another_array_or_on_another_sample(project):
    entry = (
        '[[fault]]\nid = "{0}-{1}"\nbackend = "numpy"\nop = "{0}"\nsymptom = "{2}"\nname = "{1}"\nreason = "Known."\n'
    )
    entries = [(op, "x", "value") for op in ("only_x", "also_w", "both")]
    entries += [("both", "w", "value"), ("only_nan", "out", "nonfinite"), ("also_value", "out", "nonfinite")]
    project.write("known_faults.toml", "".join(entry.format(*each) for each in entries))
    project.cases(
        "test_ops.py",
        """
        def product(w_factor):
            op = prim.Op("product")
            op.kernel(lambda x, w: x * w)
            op.grad.kernel(lambda x, w, out, out_grad: {"x": 100 * out_grad * w, "w": w_factor * out_grad * x})
            return {"numpy": op}

        class TestOnlyX(OpTest):
            op_type, python_api, dtypes = "only_x", product(1), ("float64",)
            inputs = {"x": Float((3, 4)), "w": Float((3, 4))}
            reference = lambda self, x, w: x * w

        class TestAlsoW(TestOnlyX):
            op_type, python_api = "also_w", product(1.5)

        class TestBoth(TestAlsoW):
            op_type = "both"

        class TestOnlyNan(Square):
            op_type, grad_order, dynamic_shapes = "only_nan", 0, [{"x": (None, 4)}]
            python_api = {"numpy": lambda x: SCALED(x, factor=1)}

        class TestAlsoValue(TestOnlyNan):
            op_type, python_api = "also_value", {"numpy": lambda x: SCALED(x, factor=2)}

        SCALED = prim.Op("scaled")
        SCALED.kernel(lambda x, *, factor: x * x * (np.nan if len(x) == 3 else factor))
        """,
    )
    output = project.optest("run", "-n1", "--no-shrink", "--probe=base").output
    found = {(x.op, x.status, x.worst["name"], *x.faults) for x in project.read().records if x.order or x.dynamic}
    assert found == {
        ("only_x", "known", "x", "only_x-x"),
        ("also_w", "failed", "w"),
        ("both", "known", "x", "both-x", "both-w"),
        ("only_nan", "known", "out", "only_nan-out"),
        ("also_value", "failed", "out"),
    }
    assert "5 wrong results" in output


def test_an_entry_that_explains_only_a_further_failure_is_not_stale(entries, record, run_of):
    faults = {"dot-nan": entries[0].as_json() | {"all_cases": True}}
    for others, expected in (([], ["dot-nan"]), (["dot-nan"], [])):
        records = record(probe="zeros"), record("known", order=2, probe="zeros", fault="first", other_faults=others)
        assert known.stale(run_of(*records, faults=faults, environments=[Environment("numpy", "2.5")])) == expected


@pytest.mark.parametrize("symptom", ["shape", "mutation", "value"])
def test_an_entry_about_one_array_hides_no_fault_of_form_or_bias_in_another(project, symptom):
    name = "x" if symptom == "mutation" else "out[0]"
    entry = f'id = "first"\nbackend = "numpy"\nop = "pair"\nsymptom = "{symptom}"\nname = "{name}"\nreason = "Known."'
    project.write("known_faults.toml", f"[[fault]]\n{entry}")
    project.cases(
        "test_pair.py",
        f"""
        def spoilt(x, factor):
            out = (x.astype("float32") * 3 * factor).astype(x.dtype)
            x *= 1 + ("{symptom}" == "mutation")
            return out[1:] if "{symptom}" == "shape" else out

        def pair(x, y, both):
            # The bias of the second result is too small to fail any one element.
            factors = (2, 1.0007) if "{symptom}" == "value" else (1, 1)
            return spoilt(x, factors[0]), spoilt(y, factors[1]) if both else y + y + y

        class TestPair(OpTest):
            op_type, python_api, dtypes, grad_order = "pair", {{"numpy": pair}}, ("float16",), 0
            inputs = {{"x": Float((32, 32)), "y": Float((32, 32))}}
            attrs = {{"both": False}}
            reference = lambda self, x, y, both: (3 * x, 3 * y)

        class TestBoth(TestPair):
            attrs = {{"both": True}}
        """,
    )
    project.optest("run", "--probe", "base", "-n", 1)
    assert {x.case.rpartition(".")[2]: x.status for x in project.read().records} == {
        "TestPair": "known",
        "TestBoth": "failed",
    }
