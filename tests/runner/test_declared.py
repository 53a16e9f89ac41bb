"""What a case declares must have been judged on one of its backends."""

import re

import pytest

# `square()` has no composite rule, and numpy has no vmap.
CASES = """
    import pytest

    def with_gradient_rule():
        api = square()
        api["numpy"].grad.composite(lambda x, out, out_grad: {"x": 2 * x * out_grad})
        return api

    class TestNoRule(Square):
        check_prim = True
        dynamic_shapes = [{"x": (None, 4)}]

    class TestGradientRule(TestNoRule):
        python_api = with_gradient_rule()

    class TestNoVmap(Square):
        python_api, routes = {"numpy": prim.square}, ("jvp", "vmap")

    class TestOneSize(Square):
        dynamic_shapes = [{"x": (None, 4)}]

        def reference(self, x):
            return (x * x).reshape(3, 4)

    @pytest.mark.skip(reason="not today")
    class TestMarked(TestNoRule):
        pass

    class TestNoRuleByHand(OpTest):
        api = staticmethod(square)
        reference = Square.reference

        def setUp(self):
            self.op_type, self.python_api, self.inputs, self.check_prim = "square", self.api(), Square.inputs, True

        def test_forward(self):
            self.check_output()

        def test_gradient(self):
            self.check_grad()

    class TestGradientRuleByHand(TestNoRuleByHand):
        api = staticmethod(with_gradient_rule)
"""


def unmet(output):
    return set(re.findall(r"test_ops\.(\w+) declares (.*?), and no backend judged that \(numpy: \w", output))


@pytest.mark.parametrize("runner", ["optest", "pytest"])
def test_a_declaration_that_nothing_judged_fails_the_run(project, runner):
    project.cases("test_ops.py", CASES)
    done = project.optest("run", "-n1", "--probe=base") if runner == "optest" else project.pytest("--optest-probe=base")
    assert done.status == 1
    assert not any(record.status == "failed" for record in project.read().records)
    assert unmet(done.output) == {
        ("TestNoRule", "the composite route"),
        ("TestNoRuleByHand", "the composite route"),
        ("TestNoVmap", "the vmap route"),
        ("TestOneSize", "unknown sizes"),
    }
    assert unmet(project.optest("combine", "reports/latest", "--out=all").output) == unmet(done.output)


def test_what_a_run_adds_or_leaves_out_is_not_demanded(project):
    project.cases("test_ops.py", CASES)
    selection = "forward and not NoVmap and not OneSize"
    done = project.optest("run", "-n1", "--probe=base", "--route=kernel,composite,vmap", "-k", selection)
    assert done.status == 0, done.output
    assert {"composite", "vmap"} <= {item.route for item in project.read().records if item.status == "unsupported"}


@pytest.fixture
def on_two_backends(project, record, run_of):
    """Stores a run in which the compiled route ended so on JAX and on PyTorch. None is for not selected."""

    def store(name, jax, torch, **rest):
        ends = {"jax": jax, "torch": torch}
        compiled = {backend: record(**end or {}, backend=backend, route="compiled") for backend, end in ends.items()}
        run = run_of(
            record(),
            *(compiled[backend] for backend, end in ends.items() if end),
            deselected=[compiled[backend] for backend, end in ends.items() if not end],
            declared={("test_dot.TestDot", "compiled"): {item.check for item in compiled.values()}},
            **rest,
        )
        return project.store(name, run)

    return store


UNSUPPORTED = {"status": "unsupported", "message": "it cannot be captured"}


@pytest.mark.parametrize(
    ("torch", "expected"),
    [
        ({"status": "passed"}, 0),
        ({"status": "known"}, 0),
        (None, 0),
        ({"status": "skipped", "message": "torch is not installed"}, 0),
        ({"status": "skipped", "message": "there is no C++ compiler", "seconds": 0.2}, 1),
        ({"status": "inconclusive"}, 1),
        (UNSUPPORTED, 1),
    ],
)
def test_every_backend_must_have_tried_in_vain(project, on_two_backends, torch, expected):
    status, output = project.optest("report", on_two_backends("out", UNSUPPORTED, torch))
    assert status == expected
    assert ("jax: it cannot be captured" in output) == bool(expected)


@pytest.mark.parametrize(("torch", "expected"), [({"status": "passed"}, 0), (UNSUPPORTED, 1)])
def test_runs_of_one_backend_each_are_judged_together(project, on_two_backends, torch, expected):
    folders = on_two_backends("jax", UNSUPPORTED, None), on_two_backends("torch", None, torch)
    assert project.optest("combine", *folders, "--out=all").status == expected
