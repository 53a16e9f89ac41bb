"""What a class declares becomes tests, or one clear error."""

import unittest

import ml_dtypes
import numpy as np
import pytest

from optest import Built, CaseError, Float, Index, OpTest, Tolerance, prim
from optest.errors import UsageError
from optest.results import config

GOOD = {
    "op_type": "dot",
    "python_api": {"numpy": prim.dot},
    "inputs": {"x": Float((3, 4)), "y": Float((3, 4))},
    "reference": lambda self, x, y: (x * y).sum(-1),
}


def declare(*bases, **changes):
    attributes = {name: value for name, value in {**GOOD, **changes}.items() if value is not ...}
    return type("TestMine", bases or (OpTest,), {"__module__": __name__, **attributes})


def names(case):
    return unittest.defaultTestLoader.getTestCaseNames(case)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"op_type": ...}, "op_type is missing"),
        ({"reference": ...}, "def reference"),
        ({"inputs": ..., "input": GOOD["inputs"]}, "did you mean 'inputs'"),
        ({"check_prims": True}, "did you mean 'check_prim'"),
        ({"dtype": "float32"}, "did you mean 'dtypes'"),
        ({"reference": lambda self, a, y: a}, "make it take (self, x, y)"),
        ({"python_api": {"numpy": lambda x: x}}, "make it take (x, y)"),
        ({"python_api": prim.dot}, "which backend"),
        ({"python_api": {"numpy": np.multiply}}, "write lambda x, y: np.multiply(x, y)"),
        ({"reference": np.multiply}, "write lambda self, x, y: np.multiply(x, y)"),
        ({"inputs": ..., "setUp": lambda self: None}, "generated before setUp runs"),
        ({"python_api": {"pytorch": prim.dot}}, "did you mean 'torch'"),
        ({"python_api": {}}, "nothing would be tested"),
        ({"composite_api": {"jax": prim.dot}}, "python_api does not"),
        ({"dtypes": ()}, "nothing would be tested"),
        ({"dtypes": ("flaot32",)}, "did you mean 'float32'"),
        ({"dtypes": ("float",)}, "write 'float64' or 'float32'"),
        ({"grad_order": -1}, "grad_order must be"),
        ({"no_grad_set": {"X"}}, "'X', which is not an input"),
        ({"no_grad_set": {"x", "y"}}, "grad_order = 0"),
        ({"attrs": {"x": 1}}, "both inputs and attrs"),
        ({"dynamic_shapes": [{"x": (None,)}]}, "of rank 2"),
        ({"dynamic_shapes": [{"x": (None, 5)}]}, "write 4, None or a name"),
        ({"dynamic_shapes": [{"x": ("n", "n")}]}, "ties sizes 3 and 4"),
        ({"dynamic_shapes": [{"x": (3, 4)}]}, "no unknown size"),
        ({"dynamic_shapes": [{"z": (None,)}]}, "'z', which is not an input"),
        ({"inputs": {"x": Float((None, 4)), "y": Float(4)}}, "put None in dynamic_shapes"),
        ({"inputs": {"x": Float(4, 2, 1), "y": Float(4)}}, "must be below"),
        ({"inputs": {"x": Float(4), "y": Index(4, into="z")}}, "into='z' is not an input"),
        ({"inputs": {"x": Float(4), "y": Index(4, axis=1)}}, "out of range"),
        ({"inputs": {"x": Float(4), "y": 2.0}}, "belong in attrs"),
        ({"tolerance": Tolerance(rtol=1e-3)}, "needs a reason"),
        ({"tolerance": 1e-3}, "must be Tolerance("),
        ({"skip_probes": {"zero": "why"}}, "did you mean 'zeros'"),
        ({"skip_probes": ["zeros"]}, "a reason for each"),
    ],
)
def test_a_mistake_gives_one_error_with_the_class_and_the_fix(changes, words):
    case = declare(**changes)
    assert names(case) == ["test_declaration"]
    with pytest.raises(CaseError) as error:
        case("test_declaration").test_declaration()
    assert str(error.value).startswith("TestMine: ") and words in str(error.value)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": {"x": Float((2**20, 2**20)), "y": Float(4)}}, "above the limit of 268,435,456"),
        ({"reference": lambda self, x, y: x @ y}, "reference raised ValueError"),
        ({"reference": lambda self, x, y: None}, "must return a numpy array"),
        ({"reference": lambda self, x, y: x.astype(np.float32)}, "too coarse"),
        ({"inputs": {"x": Built(4, lambda rng, shape: np.ones(3)), "y": Float(4)}}, "of shape (4,)"),
    ],
)
def test_a_mistake_that_shows_only_when_run(run, changes, words):
    records = run(declare(**changes))
    assert not records and len(records.result.errors) == 4
    assert all("TestMine: " in text and words in text for _, text in records.result.errors)


def test_the_size_limit_can_be_moved(run):
    assert "above the limit of 11" in run(declare(), max_elements=11).result.errors[0][1]
    assert not run(declare(), max_elements=12, probes=("base",)).problems


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        (np.float32, "float32"),
        (np.dtype("f2"), "float16"),
        ("fp32", "float32"),
        ("Float32", "float32"),
        ("bf16", "bfloat16"),
        (ml_dtypes.bfloat16, "bfloat16"),
        ("torch.float64", "float64"),
    ],
)
def test_spellings_of_a_dtype(spelling, name):
    assert names(declare(dtypes=spelling, grad_order=0)) == [f"test_numpy_{name}_kernel_forward"]


def test_a_variant_has_its_own_tests_and_none_of_its_parent():
    parent = declare(check_prim=True, dynamic_shapes=[{"x": (None, 4), "y": (None, 4)}], grad_order=2)
    assert len(names(parent)) == 2 * 3 * 3
    child = declare(parent, dtypes=("float16",), check_prim=False, dynamic_shapes=[], grad_order=1)
    assert names(child) == ["test_numpy_float16_kernel_forward", "test_numpy_float16_kernel_grad"]
    assert len(names(parent)) == 18


def test_an_incomplete_class_is_a_base_once_it_is_subclassed():
    base = declare(op_type=...)
    assert names(base) == ["test_declaration"]
    assert len(names(declare(base))) == 4 and names(base) == []


def test_list_inputs_and_several_outputs(run, make):
    def gradient(xs, out_grad):
        return {"xs": [out_grad[0] * xs[1] + out_grad[1], out_grad[0] * xs[0] + out_grad[1]]}

    records = run(
        make(lambda xs: (xs[0] * xs[1], xs[0] - xs[1]), gradient, inputs={"xs": [Float(5), Float(5)]}), probes=("base",)
    )
    assert records.where(order=0).statuses == {"passed"}
    assert {record.worst["name"] for record in records.where(order=1)} == {"xs[1]"}


def test_hand_written_methods_choose_what_to_check(run, make):
    half_right = make(
        lambda x, y: x * y,
        lambda x, y, out_grad: {"x": out_grad * y, "y": out_grad},
        inputs={"x": Float(4), "y": Float(4)},
    )

    class TestByHand(OpTest):
        def setUp(self):
            for name in ("op_type", "python_api", "inputs", "reference"):
                setattr(self, name, getattr(half_right, name))

        def test_x(self):
            self.check_output()
            self.check_grad(["x"], "out")

        def test_y(self):
            self.check_grad(no_grad_set={"x"})

        def test_misspelt(self):
            self.check_grad(["X"])

    records = run(TestByHand, probes=("base",))
    assert [test._testMethodName for test, _ in records.result.failures] == ["test_y"]
    assert "inputs_to_check names 'X'" in records.result.errors[0][1]
    assert len(records.where(status="passed")) == 4 and all(record.case.endswith("TestByHand") for record in records)


def test_set_up_can_drop_generated_checks_but_not_add_any(run):
    def setting(**attributes):
        return run(declare(setUp=lambda self: vars(self).update(attributes)), probes=("base",))

    added = setting(grad_order=2)
    assert not added and "setUp calls for test_numpy_float64_kernel_grad2" in added.result.errors[0][1]
    dropped = setting(dtypes=("float64",))
    assert not dropped.problems and {record.dtype for record in dropped} == {"float64"}
    assert len(dropped.result.skipped) == 2


def test_a_list_attribute_that_is_changed_in_place_is_fresh_in_each_call(run):
    case = declare(
        python_api={"numpy": lambda x, y, axes: prim.sum(x * y, axes.pop())},
        reference=lambda self, x, y, axes: (x * y).sum(axes.pop()),
        attrs={"axes": [0, 1]},
    )
    assert not run(case, probes=("base",)).problems and case.attrs == {"axes": [0, 1]}


def test_a_numpy_scalar_is_an_input_of_rank_0(run, make):
    case = make(lambda x: x * x, lambda x, out_grad: {"x": out_grad * x}, inputs={"x": np.array(1.5) * 2})
    records = run(case, probes=("base",))
    assert records.where(order=0).statuses == {"passed"} and records.where(order=1).statuses == {"failed"}


def test_a_missing_return_is_named_once(run):
    case = declare(python_api={"numpy": lambda x, y: None}, grad_order=0)
    assert run(case, shrink=True)[0].message.count("must return an array or a tuple of them, not None") == 1


def test_a_failure_lists_the_probes_that_repeat_it_by_name(run, make):
    case = make(lambda x: (x + 1, x / (x != 0)), reference=lambda x: (x, x), dtypes=("float64",))
    text = run(case, probes=("base", "zeros", "ties", "strided")).result.failures[0][1]
    assert "Likewise on: ties, strided" in text
    assert "Also failed: numpy, kernel route, float64, order 0, probe zeros: out[1] is wrong" in text


def test_project_overrides_apply_beneath_those_of_the_case(run, make, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[[tool.optest.tolerance]]\nop = "planted"\nrtol = 1e-2\nreason = "narrow"\n'
        '[[tool.optest.tolerance]]\nrtol = 1e-9\nreason = "wide"\n'
    )

    def case(**attributes):
        made = make(lambda x: x * 1.001, reference=lambda x: x, **attributes)
        made._namespace = {"__file__": str(tmp_path / "test_it.py")}
        return made

    records = run(case(), probes=("base",))
    assert not records.problems and [each["reason"] for each in records[0].overrides] == ["wide", "narrow"]
    assert run(case(tolerance=Tolerance(rtol=1e-4, reason="mine")), probes=("base",)).statuses == {"failed"}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("max_element = 5", "did you mean 'max_elements'"),
        ('timeout = "ten"', "must be a number"),
        ("tolerance = [{rtol = 0.1}]", "needs a reason"),
        ('tolerance = [{atol = 0.1, reason = "r"}]', "unknown key 'atol'"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(tmp_path, table, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.optest]\n{table}\n")
    with pytest.raises(UsageError, match=words):
        config.load(tmp_path)
