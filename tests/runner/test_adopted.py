"""A suite's own calls of gradcheck and check_grads, sent through optest by one flag."""

import pytest

SUITE = """
    import pytest
    import torch
    from torch.autograd import gradcheck as verify


    def x():
        return torch.tensor([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]], dtype=torch.float64, requires_grad=True)


    def cube(slope=3, curvature=6):
        class Slope(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return slope * x * x

            @staticmethod
            def backward(ctx, grad):
                return grad * curvature * ctx.saved_tensors[0]

        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, grad):
                return grad * Slope.apply(*ctx.saved_tensors)

        return Cube.apply


    def test_right():
        assert verify(cube(), x()) is True
        assert torch.autograd.gradgradcheck(cube(), x())


    def test_slightly_wrong():
        assert verify(cube(slope=3.0001), x())


    def test_second_order_slightly_wrong():
        assert torch.autograd.gradgradcheck(cube(curvature=6.0001), x())


    def test_second_order_not_asked_for():
        assert verify(cube(curvature=7), x())


    def test_a_tolerance_of_its_own():
        assert verify(cube(slope=3.0001), x(), rtol=1e-3)


    def test_a_tolerance_that_hides_all():
        assert verify(cube(), x(), rtol=1, atol=1)


    def test_wrong_under_a_tolerance_that_hides_all():
        assert verify(cube(slope=3.3), x(), rtol=1, atol=1)


    def test_returns_false():
        assert verify(cube(slope=4), x(), raise_exception=False) is False


    def test_raises():
        with pytest.raises(RuntimeError, match="Jacobian mismatch"):
            verify(cube(slope=4), x())


    @pytest.mark.xfail
    def test_expects_to_fail():
        assert verify(cube(slope=3.0001), x())


    def test_cannot_be_judged():
        assert verify(lambda a: a.to_dense(), x().detach().to_sparse().requires_grad_(), masked=True)


    def guarded(x):
        return torch.where(x != 0, x.sin() / x, 1)


    def test_on_a_probe():
        assert verify(guarded, x())


    @pytest.mark.optest(skip_probes={"values": "not yet"})
    def test_marked():
        assert verify(lambda x: guarded(x), x())
"""


def outcomes(project):
    found = {}
    for record in project.read().records:
        found.setdefault(record.case.partition(".test_")[2], set()).add(record.status)
    return found


def failing(project):
    return {test for test, statuses in outcomes(project).items() if "failed" in statuses}


def test_the_calls_are_judged_as_they_ask(project):
    pytest.importorskip("torch")
    project.write("test_suite.py", SUITE)
    done = project.optest("run", "--gradcheck", "-n1", "--no-shrink", "--probe=base,zeros", "-v")
    assert done.status == 1
    assert failing(project) == {"slightly_wrong", "second_order_slightly_wrong", "on_a_probe"}
    assert done.output.count("FAILED  ") == 3
    assert outcomes(project)["cannot_be_judged"] == {"unsupported"}
    assert not {"returns_false", "raises", "expects_to_fail"} & outcomes(project).keys()
    summary = " ".join(done.output.split())
    assert "5 passed, 3 showed a fault, 2 could not be judged" in summary
    assert "Not judged, which fails nothing: test_suite.test_cannot_be_judged, test_suite.test_wrong_under" in summary


KNOWN = """
    [[fault]]
    id = "guard"
    op = "guarded"
    backend = "torch"
    probe = ["zeros", "one_zero"]
    symptom = "nonfinite"
    reason = "The guard does not cover the argument."
"""


def test_a_suite_adopts_it_step_by_step_under_pytest(project):
    pytest.importorskip("torch")
    project.write("test_suite.py", SUITE)
    project.write("known.toml", KNOWN)
    project.write(
        "pyproject.toml", '[tool.optest]\nknown_faults = ["known.toml"]\nskip_probes = { zero_row = "not yet" }\n'
    )
    done = project.pytest("--optest-gradcheck", "-k", "on_a_probe or test_slightly_wrong")
    assert "1 failed, 1 passed" in done.output
    assert failing(project) == {"slightly_wrong"}
    assert {"known", "skipped", "passed"} == outcomes(project)["on_a_probe"]

    project.write("known.toml", KNOWN.replace("nonfinite", "nan"))
    done = project.pytest("--optest-gradcheck", "-k", "on_a_probe")
    assert done.status != 0
    assert "unknown symptom 'nan'" in done.output


def test_check_grads_is_judged_in_its_modes(project):
    pytest.importorskip("jax")
    project.write(
        "test_suite.py",
        """
        import jax
        from jax.test_util import check_grads

        jax.config.update("jax_enable_x64", True)


        def sine(error):
            function = jax.custom_jvp(lambda x: jax.numpy.sin(x))
            function.defjvps(lambda tangent, out, x: tangent * jax.numpy.cos(x) * (1 + error))
            return function


        def test_right():
            check_grads(sine(0), (0.5,), order=1)


        def test_forward():
            check_grads(sine(1e-7), (jax.numpy.arange(3.0),), order=1, modes=["fwd"])
        """,
    )
    assert project.optest("run", "--gradcheck", "-n1", "--no-shrink", "--probe=base").status == 1
    judged = {(x.case.partition(".test_")[2], x.route, x.status) for x in project.read().records}
    assert judged == {("right", "kernel", "passed"), ("right", "jvp", "passed"), ("forward", "jvp", "failed")}


def test_check_grads_is_judged_in_the_dtypes_that_jax_gives_it(project):
    pytest.importorskip("jax")
    project.write(
        "test_suite.py",
        """
        import jax
        import numpy as np
        import pytest
        from jax.test_util import check_grads


        @pytest.mark.parametrize("rtol", [{np.float32: 0.01}, {np.float64: 0.01}])
        @pytest.mark.parametrize("error", [0, 1e-3])
        def test_it(error, rtol):
            sine = jax.custom_jvp(lambda x: jax.numpy.sin(x))
            sine.defjvps(lambda tangent, out, x: tangent * jax.numpy.cos(x) * (1 + error))
            # It refuses an argument in float64.
            function = lambda x: jax.lax.mul(sine(x), np.float32([0.3, 2, -1]))
            check_grads(function, (np.arange(3.0),), order=1, modes=["rev"], rtol=rtol, eps=1e-2)
        """,
    )
    project.pytest("--optest-gradcheck", "--optest-no-shrink", "--optest-probe=base")
    passed = {f"it[{name}]": {"passed"} for name in ("0-rtol0", "0-rtol1", "0.001-rtol0")}
    assert outcomes(project) == {**passed, "it[0.001-rtol1]": {"failed"}}


OWN_TENSORS = """
    import pytest
    import torch
    from torch.autograd import gradcheck


    def square(slope):
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, grad):
                return grad * slope * ctx.saved_tensors[0]

        return Square.apply


    def in_a_closure(op, layer):
        bias = layer.bias
        return lambda _: op(bias)


    def in_a_module(op, layer):
        return lambda _: op(layer(torch.ones(2, dtype=torch.float64)))


    def as_a_parameter(op, layer):
        def function(bias):
            holder = torch.nn.Module()
            holder.bias = bias
            return op(*holder.parameters())

        return function


    def by_a_gradient(op, layer):
        return lambda bias: op(*torch.autograd.grad(bias.sin().sum(), bias, create_graph=True))


    def in_a_view(op, layer):
        view = layer.bias[:2]
        return lambda _: op(view)


    @pytest.mark.parametrize("slope", [2, 2.0001])
    @pytest.mark.parametrize("way", [in_a_closure, in_a_module, as_a_parameter, by_a_gradient, in_a_view])
    def test_it(way, slope):
        layer = torch.nn.Linear(2, 3).double()
        before = layer.bias.tolist()
        assert gradcheck(way(square(slope), layer), layer.bias)
        assert layer.bias.tolist() == before
"""


def test_a_function_may_rely_on_getting_the_very_tensors(project):
    pytest.importorskip("torch")
    project.write("test_suite.py", OWN_TENSORS)
    done = project.pytest("--optest-gradcheck", "--optest-no-shrink", "--optest-probe=base")
    assert "4 failed, 6 passed" in done.output
    ways = ("in_a_closure", "in_a_module", "as_a_parameter", "by_a_gradient")
    assert outcomes(project) == {
        **{f"it[{way}-2]": {"passed"} for way in ways},
        **{f"it[{way}-2.0001]": {"failed"} for way in ways},
        **{f"it[in_a_view-{slope}]": {"unsupported"} for slope in (2, 2.0001)},
    }
    assert "give that rtol as its rtol" in done.output


def test_an_error_is_a_fault_only_on_inputs_that_the_other_checker_has_not_run(project):
    pytest.importorskip("torch")
    project.write(
        "test_suite.py",
        """
        import pytest
        import torch


        @pytest.mark.parametrize("needs", ["nothing", "its_memory", "its_layout"])
        def test_it(needs):
            given = torch.tensor([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]], dtype=torch.float64, requires_grad=True)

            class Sine(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x):
                    ctx.save_for_backward(x)
                    return x.sin()

                @staticmethod
                def backward(ctx, grad):
                    (x,) = ctx.saved_tensors
                    assert needs != "its_memory" or x.data_ptr() == given.data_ptr()
                    return grad * (x.view(-1).view(x.shape) if needs == "its_layout" else x).cos()

            assert torch.autograd.gradcheck(Sine.apply, given)
        """,
    )
    project.pytest("--optest-gradcheck", "--optest-no-shrink", "--optest-probe=base,transposed")
    found = outcomes(project)
    assert found == {
        "it[nothing]": {"passed"},
        "it[its_memory]": {"unsupported"},
        "it[its_layout]": {"passed", "failed"},
    }


def test_a_composition_is_wrong_only_where_its_gradient_leaves_those_beside_it(project):
    pytest.importorskip("torch")
    project.write(
        "test_suite.py",
        """
        import pytest
        import torch

        FUNCTIONS = {
            "smooth": lambda x: x.sin() * x,
            "kinked": lambda x: x.abs() * x.cos(),
            "guarded": lambda x: torch.where(x == 0, x, x.sin()),
            "flat_guard": lambda x: torch.where(x == 0, 0, x.sin()),
            "steep_guard": lambda x: torch.where(x == 0, x * 1.0001, x.sin()),
            "past_the_kink": lambda x: torch.where(x == 0, x * 1.01, x.abs()),
            "root": lambda x: (x**4).sqrt(),
        }


        @pytest.mark.parametrize("name", FUNCTIONS)
        def test_it(name):
            x = torch.tensor([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]], dtype=torch.float64, requires_grad=True)
            assert torch.autograd.gradcheck(FUNCTIONS[name], x)
        """,
    )
    project.pytest("--optest-gradcheck", "--optest-no-shrink")
    assert failing(project) == {"it[flat_guard]", "it[steep_guard]", "it[past_the_kink]", "it[root]"}
    right = [x for x in project.read().records if x.probe == "zeros" and x.status == "passed"]
    assert ["beside these inputs" in x.oracle for x in right] == [True] * 3


def test_one_number_without_a_gradient_is_a_setting_and_keeps_its_value(project):
    pytest.importorskip("torch")
    project.write(
        "test_suite.py",
        """
        import pytest
        import torch


        def guarded(x, power):
            return torch.where(power != 1, x / (power - 1), x)


        @pytest.mark.parametrize("kind", ["setting", "trained", "data"])
        def test_it(kind):
            x = torch.tensor([0.3, -1.2, 0.8], dtype=torch.float64, requires_grad=True)
            power = torch.tensor([[0.5, 0.2, 0.7]] * 8 if kind == "data" else 0.5, dtype=torch.float64)
            assert torch.autograd.gradcheck(guarded, (x, power.requires_grad_(kind == "trained")))
        """,
    )
    project.pytest("--optest-gradcheck", "--optest-no-shrink", "--optest-probe=base,round_numbers")
    assert outcomes(project)["it[setting]"] == {"passed"}
    assert failing(project) == {"it[trained]", "it[data]"}


def test_a_call_that_never_ends_on_a_probe_is_given_up_and_keeps_what_was_found(project):
    pytest.importorskip("torch")
    project.write("conftest.py", "from optest.api import other_checkers\nother_checkers._SECONDS = 3\n")
    project.write(
        "test_suite.py",
        """
        import pytest
        import torch


        @pytest.mark.parametrize("is_guarded", [True, False])
        def test_it(is_guarded):
            def function(x):
                while x.abs().max() > 100:
                    pass
                return torch.where(x == 0, x * is_guarded, x.sin())

            assert torch.autograd.gradcheck(function, torch.tensor([0.3, -1.2]).double().requires_grad_())
        """,
    )
    done = project.pytest("--optest-gradcheck", "--optest-no-shrink")
    assert failing(project) == {"it[False]"}
    assert {x.status for x in project.read().records if x.probe in ("large", "tiny")} == {"skipped"}
    assert "Time ran out before all probes had run: test_suite.test_it[False]" in " ".join(done.output.split())
