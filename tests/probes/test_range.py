"""That an example is positive, or small, is no promise where a reference says what is right elsewhere."""

import numpy as np
import pytest

import optest
from optest import Float, Keep

UNIFORM = np.random.default_rng(0).random((8, 16))


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def sign_by_division(x):
    return x / np.abs(x)


@pytest.mark.parametrize(
    ("op", "reference", "probe"),
    [(np.copy, relu, "other_signs"), (naive_softmax, softmax, "past_range"), (sign_by_division, np.sign, "range_ends")],
)
def test_faults_outside_the_examples_range(told_apart, failures, shows, op, reference, probe):
    found = told_apart(op, None, UNIFORM, "range", reference=reference, order=0)
    assert found.probe == probe and "Smallest failing input" in found.message and shows(found)
    named = found.message.partition('skip_probes={"')[2].partition('"')[0]
    assert not failures(op, Keep(UNIFORM), reference=reference, order=0)
    assert not failures(op, UNIFORM, reference=reference, order=0, skip_probes={named: "it never gets those"})


def test_a_declared_bound_and_a_range_that_was_made_on_purpose_are_promises(failures):
    assert not failures(np.copy, Float((4, 6), low=0), reference=relu, order=0, backend="numpy")
    for meant in (softmax(UNIFORM), UNIFORM + 1):
        assert not failures(np.copy, meant, reference=relu, order=0)
    assert failures(np.copy, 10 * UNIFORM + 1e-3, reference=relu, order=0)


def test_only_what_the_reference_accepts_is_tried():
    records = optest.check(lambda x: x**0.5, UNIFORM, reference=np.sqrt, order=0, probes=["range"])
    assert [x.status for x in records if x.probe in ("other_signs", "past_range")] == ["skipped", "passed"]


def test_without_a_reference_zero_is_tried(torch, told_apart):
    def op(x, guard):
        total = x.sum(-1)
        return torch.where(total > 0, (torch.where(total > 0, total, 1) if guard else total).log(), 0)

    found = told_apart(lambda x: op(x, False), lambda x: op(x, True), torch.rand(6, 6, requires_grad=True), "range")
    assert (found.probe, found.symptom) == ("range_ends", "nonfinite")


def test_a_wrong_eps_shows_on_small_values(told_apart):
    def norm(x, eps=1e-6):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)

    x = (100 * UNIFORM - 50).astype(np.float32)
    told_apart(lambda x: norm(x, 1e-5), None, x, "small", reference=norm, order=0)


def test_the_entries_beside_minus_infinity_vary_and_those_of_a_mask_do_not(told_apart, failures):
    mask = np.triu(np.full((8, 8), -np.inf), 1)
    told_apart(naive_softmax, None, 4 * UNIFORM[:, :8] - 2 + mask, "large", reference=softmax, order=0)
    args = UNIFORM[:, :8], mask
    assert not failures(
        lambda x, mask: softmax(np.where(mask < 0, -np.inf, x)),
        args,
        reference=lambda x, mask: softmax(x + mask),
        order=0,
    )


def test_the_gradient_of_a_kept_tensor_is_checked(torch, tamper, failures):
    x = torch.rand(4, 6, requires_grad=True)
    assert not failures(torch.sin, Keep(x))
    assert failures(lambda x: tamper(lambda g, _: g * 1.01)(x).sin(), Keep(x), reference=torch.sin)


def test_a_class_keeps_an_array(run, make):
    def only_four_rows(x, w):
        return (x * w)[:4]

    inputs = {"x": Float((4, 6)), "w": Keep(UNIFORM[:4, :1])}
    assert not run(make(only_four_rows, reference=lambda x, w: x * w, inputs=inputs)).problems
    assert run(make(only_four_rows, reference=lambda x, w: x * w, inputs={**inputs, "w": UNIFORM[:4, :1]})).failed


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        (Keep([1.0]), {}, "Keep takes one tensor"),
        (UNIFORM, {"skip_probes": ["rows"]}, "must give a reason"),
        (UNIFORM, {"skip_probes": {"row": "why"}}, "did you mean 'rows'"),
    ],
)
def test_mistakes_are_named(args, options, words):
    with pytest.raises(optest.CaseError, match=words):
        optest.check(relu, args, order=0, **options)
