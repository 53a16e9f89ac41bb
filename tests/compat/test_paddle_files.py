import pytest


def statuses(records):
    return {record.status for record in records}


def test_misrouted_gradient_passes_a_constant_cotangent_and_fails_a_random_one(ran):
    assert statuses(ran.records("TestPutAlongAxis", "test_check_grad", route="kernel")) == {"passed"}
    assert ran.test("TestMisrouted", "test_check_output").status == "passed"
    constant, random = ran.records("TestMisrouted", "test_check_grad", route="kernel", variant="")
    assert (constant.status, random.status, random.worst["name"]) == ("passed", "failed", "Value")
    assert random.command.startswith("optest run test_put_along_axis_op.py::TestMisrouted::test_check_grad")
    assert "--paddle-compat" in random.command
    assert ran.status != 0


def test_paddles_own_composite_rule_misroutes_too(ran):
    if ran.run.environments[0].version != "3.3.1":
        pytest.skip("the fault is known in Paddle 3.3.1")
    constant, random = ran.records("TestPutAlongAxis", "test_check_grad", route="composite")
    assert (constant.status, random.status, random.worst["name"]) == ("passed", "failed", "Value")


def test_records_name_their_oracle_and_proof(ran):
    forward = ran.records("TestPutAlongAxis", "test_check_output")
    assert [(record.variant, record.oracle) for record in forward] == [
        ("", "the test's stored outputs"),
        ("static-program", "the test's stored outputs"),
    ]
    kernel, composite = ran.records("TestAdd", "test_check_grad")
    assert kernel.oracle == composite.oracle == "autodiff of Paddle's own float64 forward, verified by numeric slopes"
    assert "add_grad ran, and its kernel is not in the program" in composite.proof


@pytest.mark.parametrize(
    "cls",
    [
        *("Output", "Gradient", "TestInPlace", "TestStoredInFloat32", "TestStoredRoughly", "TestFloat32Attribute"),
        *("TestStoredBeforeTruncation", "TestSinglePrecisionInside", "TestUserGradient", "TestUserCotangent"),
        *("TestStraightThrough", "TestRandom", "TestCustomized", "TestSquare_float32", "TestSquare_float64"),
        *("TestOneTriangle", "TestCastInside", "TestOptimizer", "TestIntegersStoredRoughly", "TestAttributeOutOfPlace"),
        "TestBrokenInFloat64",
    ],
)
def test_right_code_passes(ran, cls):
    assert statuses(ran.records(cls, "test")) == {"passed"}
    assert ran.test(cls, "test").status == "passed"


@pytest.mark.parametrize(
    ("cls", "symptom"),
    [
        ("TestWrongBySevenDigits", "value"),
        ("TestWrongThoughTiny", "value"),
        ("TestWrongInFloat64DespiteTolerance", "value"),
        ("TestWrongInSubtest", "value"),
        ("TestWrongShape", "shape"),
        ("TestWrongDtype", "dtype"),
        ("TestWrongByRaising", "error"),
        ("TestWrongInStaticMode", "value"),
        ("TestWrongByOverwriting", "mutation"),
        ("TestWrongBeyondItsTolerance", "value"),
        ("TestWrongInFloat32Only", "value"),
        ("TestWrongInBfloat16", "value"),
        ("TestWrongBySinglePrecisionInside", "value"),
        ("TestWrongIntegers", "value"),
        ("TestWrongInEagerModeOnly", "error"),
        ("TestWrongGradient", "value"),
        ("TestWrongBesideBrokenFloat64", "value"),
        ("TestWrongWithSinglePrecisionInside", "value"),
        ("TestWrongBehindUserGradient", "value"),
        ("TestWrongUserGradient", "value"),
        ("TestWrongStraightThrough", "value"),
        ("TestWrongCustomized", "value"),
    ],
)
def test_wrong_code_fails(ran, cls, symptom):
    assert {record.symptom for record in ran.records(cls, "test", status="failed")} == {symptom}
    assert ran.test(cls, "test").status == "failed"


def test_user_gradients_add_to_the_numeric_check_unless_they_are_a_convention(ran):
    given, numeric = ran.records("TestWrongBehindUserGradient", "test")
    assert (given.status, given.oracle, numeric.status) == ("passed", "the test's user_defined_grads", "failed")
    (record,) = ran.records("TestStraightThrough", "test")
    assert "not the derivative" in record.notes[0]


def test_a_difference_that_may_be_the_stored_outputs_own_is_neither_pass_nor_failure(ran):
    assert statuses(ran.records("TestStoredWithEpsilon", "test")) == {"inconclusive"}


def test_a_test_may_expect_the_apis_error(ran):
    assert (ran.test("TestExpectedError", "test").status, ran.records("TestExpectedError", "test")) == ("passed", [])


def test_sequence_lengths_reach_eager_mode_only(ran):
    records = ran.records("TestRefusals", "test_sequence_lengths")
    assert [(record.variant, record.status) for record in records] == [("", "passed")]


def test_every_allowance_is_in_the_record(ran):
    assert "float32" in ran.records("TestStoredInFloat32", "test")[0].notes[0]
    assert "atol=0.001" in ran.records("TestStoredRoughly", "test")[0].notes[0]
    assert "scale_a" in ran.records("TestFloat32Attribute", "test")[0].overrides[0]["reason"]
    assert "as exact as float32" in ran.records("TestSinglePrecisionInside", "test")[0].overrides[0]["reason"]
    assert ran.records("TestStoredBeforeTruncation", "test")[0].dtype == "bfloat16"


@pytest.mark.parametrize("method", ["test_check_output", "test_check_grad"])
@pytest.mark.parametrize("cls", ["TestAdd", "TestAddLegacyAxis", "TestConcat", "TestSplit"])
def test_slots_and_attributes_reach_the_api(ran, cls, method):
    assert statuses(ran.records(cls, method)) == {"passed"}


def test_an_operator_that_paddle_does_not_know(ran):
    assert statuses(ran.records("TestOwnOp", "test_check_output")) == {"passed"}


def test_no_check_set(ran):
    assert ran.test("TestTopK", "test_leaving_indices_out").status == "passed"
    assert ran.records("TestTopK", "test_wrong_indices")[0].worst["name"] == "Indices"


def test_flags_that_cannot_be_honoured_are_recorded(ran):
    refused = ran.records("TestSoftmax", "test_check_output", status="unsupported")
    assert {record.probe for record in refused} == {
        "check_prim",
        "check_cinn",
        "check_pir_onednn",
        "check_auto_parallel",
    }
    assert {r.route for r in ran.records("TestSoftmax", "test_check_output", status="passed")} == {
        "kernel",
        "composite",
    }


def test_only_check_prim_takes_both_composite_routes_and_no_kernel(ran):
    assert [(record.variant, record.status) for record in ran.records("TestSoftmax", "test_check_grad")] == [
        ("decomposed-forward", "passed"),
        ("static-gradient", "passed"),
    ]


def test_a_test_that_ran_nothing_is_no_pass(ran):
    test = ran.test("TestSoftmax", "test_without_gpu")
    assert (test.status, test.message[:11]) == ("skipped", "nothing ran")
    assert statuses(ran.records("TestSoftmax", "test_without_gpu")) == {"skipped"}
    assert ran.test("TestSoftmax", "test_own_assertion").status == "passed"


def test_each_test_starts_from_paddles_seed(ran):
    assert ran.test("TestSoftmax", "test_seed").status == "passed"


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("test_no_kernel", "no float16 CPU kernel"),
        ("test_no_python_api", "no python_api"),
        ("test_python_api_turned_off", "does not reproduce the stored Out"),
    ],
)
def test_what_cannot_run_is_unsupported_with_a_reason(ran, method, reason):
    (record,) = ran.records("TestRefusals", method)
    assert record.status == "unsupported" and reason in record.message
    assert ran.test("TestRefusals", method).status == "skipped"


def test_mistakes_are_named(ran):
    assert sorted(broken.message for broken in ran.run.broken) == [
        "TestMistakes: inputs_to_check has 'Xs'; did you mean 'X'?",
        "TestMistakes: unknown argument 'check_prim_pri'; did you mean 'check_prim_pir'?",
    ]


def test_plain_unittest_classes_run_in_the_mode_that_they_need(ran):
    assert ran.test("TestPlain", "test_starts_in_the_mode_of_its_file").status == "passed"
    assert ran.test("TestPlain", "test_guards").status == "passed"
    assert ran.test("TestPlainInOtherMode", "test_needs_eager_mode").status == "passed"
    assert ran.test("TestPlainInOtherMode", "test_wrong").status == "failed"
    assert not any("test_helper" in name for name in ran.run.tests)


def test_each_class_has_a_default_program_and_a_scope_of_its_own(ran):
    assert {ran.test(cls, "test").status for cls in ("TestDefaultProgram", "TestDefaultProgramAgain")} == {"passed"}


def test_inside_paddles_tree(ran, ran_with_extra):
    assert ran.test("TestImports", "test").status == ran.test("TestMode", "test").status == "passed"
    assert statuses(ran_with_extra.records("TestSquare_float32", "test")) == {"passed"}
    assert "test_in_tree_op.py::" not in ran_with_extra.output


def test_extra_adds_second_order_and_unknown_sizes(ran_with_extra):
    records = ran_with_extra.records("TestCube", "test_check_grad")
    assert statuses(records) == {"passed"}
    assert {(record.route, record.order, record.dynamic) for record in records} == {
        (route, order, dynamic)
        for order in (1, 2)
        for route, dynamic in [("kernel", False), ("composite", False), ("composite", True)]
    }
    assert statuses(ran_with_extra.records("TestCube", "test_check_output", dynamic=True)) == {"passed"}


@pytest.mark.parametrize(
    ("cls", "method", "where"),
    [("TestSecondOrder", "test_check_grad", (2, False)), ("TestSizeBakedIn", "test_check_output", (0, True))],
)
def test_extra_finds_what_the_usual_checks_cannot(ran, ran_with_extra, cls, method, where):
    assert ran.test(cls, method).status == "passed"
    assert [(r.order, r.dynamic) for r in ran_with_extra.records(cls, method, status="failed")] == [where]
