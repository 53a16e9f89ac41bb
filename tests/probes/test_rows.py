"""An example's leading sizes vary, and its widths stay. The op must be right there, or refuse."""

import numpy as np
import pytest

import optest
from optest import Float, Keep


def double(x):
    return 2 * x


def seen_shapes(args, reference, probes="rows", **options):
    seen = set()

    def op(*inputs):
        seen.add(tuple(tuple(x.shape) for x in inputs if hasattr(x, "shape")))
        return reference(*inputs)

    optest.check(op, args, reference=lambda *x: reference(*x), order=0, probes=[probes], **options)
    return seen


def squeezing(x):
    return (2 * x).squeeze()


def in_blocks(x):
    return np.where(np.arange(len(x))[:, None] < max(len(x) // 8 * 8, 1), 2 * x, 0)


def in_one_tile(x):
    return np.where(np.arange(len(x))[:, None] < 128, 2 * x, 0)


def in_one_grid(x):
    return 2 * x[np.arange(len(x)) % 65536]


@pytest.mark.parametrize(
    ("op", "probe"),
    [(squeezing, "one_row"), (in_blocks, "ragged_rows"), (in_one_tile, "ragged_rows"), (in_one_grid, "many_rows")],
)
def test_faults_at_other_numbers_of_rows(told_apart, op, probe):
    x = np.random.default_rng(0).normal(size=(16, 4))
    found = told_apart(op, lambda x: x + x, x, "rows", reference=double, order=0)
    assert found.probe == probe and "optest.Keep(x)" in found.message
    assert all(x.status != "failed" for x in optest.check(op, Keep(x), reference=double, order=0, probes=["rows"]))


def test_a_failure_has_a_script(failures, shows):
    (found,) = failures(
        in_blocks, np.linspace(1, 2, 64).reshape(16, 4), reference=double, order=0, probes=["ragged_rows"]
    )
    assert "x = [[" in found.message and shows(found)


def test_a_class_gets_many_rows(run, make):
    records = run(make(in_one_grid, reference=double, inputs={"x": Float((6, 4))}, dtypes=("float32",)))
    assert [record.probe for record in records.failed] == ["many_rows"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_last_block_that_a_weights_gradient_loses(torch, custom, told_apart, dtype):
    def op(block):
        def backward(g, x, w):
            return g * w, (g.float() * x)[: len(x) // block * block if len(x) > 2048 else None].sum(0).to(w.dtype)

        return custom(torch.mul, backward)

    args = [torch.randn(shape).to(getattr(torch, dtype)).requires_grad_() for shape in ((8, 16), (16,))]
    assert told_apart(op(2), op(1), args, "many_rows", reference=torch.mul).worst["name"] == "arg1"


def test_widths_stay_and_equal_sizes_change_together():
    rng = np.random.default_rng(0)
    x, w, target = rng.normal(size=(8, 8)), rng.normal(size=8), rng.integers(4, size=8)
    seen = seen_shapes((x, w, target), lambda x, w, target: (x * w)[np.arange(len(x)), target])
    assert len(seen) > 3 and all(w == (8,) and x == (*target, 8) for x, w, target in seen)
    # At one row, a table that was left as it is would broadcast.
    seen = seen_shapes((rng.normal(size=(2, 6, 4)), rng.normal(size=(6, 4))), np.multiply)
    assert ((2, 1, 4), (1, 4)) in seen and all(x[1:] == table for x, table in seen)


@pytest.mark.parametrize(
    ("other", "reference"),
    [
        (12, lambda x, n: x[:n] * 2),
        (np.array([0, 5, 12]), lambda x, ends: np.add.reduceat(x, np.minimum(ends[:-1], len(x) - 1))),
        (np.random.default_rng(0).permutation(12), lambda x, order: x[order % len(x)]),
    ],
)
def test_rows_stay_where_another_argument_counts_them(other, reference):
    assert {shapes[0] for shapes in seen_shapes((np.linspace(1, 2, 48).reshape(12, 4), other), reference)} == {(12, 4)}


def test_a_forward_may_refuse_and_a_backward_may_not(torch, custom, outcome):
    def whole_blocks(x):
        return x.view(-1, 4, x.shape[1]).mul(2).view(x.shape)

    x, options = torch.randn(8, 4, requires_grad=True), {"reference": double, "probes": ["ragged_rows"]}
    refusals = [record for record in optest.check(whole_blocks, x, **options) if record.probe != "base"]
    assert [(record.order, record.status) for record in refusals] == [(0, "unsupported"), (1, "unsupported")]
    assert refusals[0].message.startswith("the op refused x (9, 4): RuntimeError: shape")
    last = outcome(custom(double, lambda g, x: whole_blocks(g)), x, **options)[-1]
    assert (last.order, last.status, last.symptom) == (1, "failed", "error")


def test_a_refusal_hides_no_wrong_result_beside_it(outcome):
    def op(x):
        assert len(x) > 100 or len(x) % 8 == 0
        return in_one_tile(x)

    assert (
        outcome(op, np.linspace(1, 2, 64).reshape(16, 4), reference=double, order=0, probes=["ragged_rows"])[-1].status
        == "failed"
    )


def test_running_out_of_memory_is_no_refusal(failures):
    def op(x):
        if len(x) > 100:
            raise MemoryError
        return 2 * x

    assert failures(op, np.linspace(1, 2, 64).reshape(16, 4), reference=double, order=0, probes=["ragged_rows"])


def test_a_cut_keeps_the_remainder():
    x = np.random.default_rng(0).normal(size=(1027, 256))
    assert seen_shapes(x, np.tanh, "zeros") == {((1027, 256),), ((35, 256),)}


def test_special_values_reach_the_full_size(told_apart):
    def softmax(x, stable_rows=np.inf):
        shift = np.where(np.arange(len(x))[:, None] < stable_rows, x.max(-1, keepdims=True), 0)
        return np.exp(x - shift) / np.exp(x - shift).sum(-1, keepdims=True)

    x = np.random.default_rng(0).normal(size=(1024, 160))
    told_apart(
        lambda x: softmax(x + 0, 512),
        None,
        x,
        "full_size",
        reference=lambda x: softmax(x + 0),
        order=0,
    )


def test_many_rows_are_left_out_where_they_would_take_long():
    def looping(x):
        return np.stack([2 * row for row in x])

    def attention(q, k):
        return np.tanh(q @ k.T) @ k

    x = np.linspace(1, 2, 32).reshape(8, 4)
    last = optest.check(double, x, reference=looping, order=0, probes=["many_rows"])[-1]
    assert (last.status, last.message) == ("skipped", "does not apply: the reference loops over the rows in Python")
    assert max(seen_shapes((x, x + 1), attention, "many_rows"))[0][0] < 2048
