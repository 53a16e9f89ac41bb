"""The plugin in a project that has other tests too."""

OTHERS = """
    import ctypes, faulthandler

    class Proxy:
        def __getattr__(self, name):
            raise (RuntimeError if name.startswith("optest") else AttributeError)(name)

    class Meta(type):
        __getattr__ = Proxy.__getattr__

    class Model(metaclass=Meta):
        pass

    settings = Proxy()

    def test_has_no_time_limit():
        assert not faulthandler.limit

    def test_unrelated_segfault():
        ctypes.string_at(0)
"""
CLOCK = """
    import faulthandler

    faulthandler.limit = None
    faulthandler.dump_traceback_later = lambda seconds, **_: setattr(faulthandler, "limit", seconds)
    faulthandler.cancel_dump_traceback_later = lambda: setattr(faulthandler, "limit", None)
"""


def test_other_tests_are_left_to_pytest_unless_they_make_a_check(project):
    project.write("conftest.py", CLOCK)
    project.cases("test_a.py", "class TestFine(Square): grad_order = 0")
    project.write("test_b.py", OTHERS)
    project.write(
        "test_c.py",
        """
        import os, optest
        from squares import Float, square

        def test_crash_in_a_check():
            op = square(lambda x: os.abort())["numpy"]
            optest.check(op, Float((3,)), reference=lambda x: x * x, backend="numpy", order=0)
        """,
    )
    status, output = project.pytest("-n1", "--optest-probe=base")
    assert status == 1 and "2 failed, 2 passed" in output
    assert "in test_unrelated_segfault" in output
    found = {record.case: record.status for record in project.read().records}
    assert found == {"test_a.TestFine": "passed", "test_c.test_crash_in_a_check": "crashed"}


def test_a_run_that_checks_nothing_writes_nothing(project, record, run_of):
    project.cases("test_ops.py", "class TestFine(Square): pass")
    project.store("last", run_of(record()))
    assert project.pytest("--optest-out=last", "--fixtures").status == 0
    assert project.pytest("--optest-out=last", "-k", "nothing").status != 0
    assert project.optest("run", "--out=last", "-n1", "-k", "nothing").status == 2
    project.write("test_import.py", "import no_such_module")
    assert project.pytest("--optest-out=last").status == 2
    assert project.read("last").records == [record()]
    assert [path.name for path in (project.root / "last").iterdir()] == ["results.jsonl"]
