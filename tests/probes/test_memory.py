"""Guards and poison show a stray write, a stray read and unset memory, and say where."""

import subprocess
import sys

import numpy as np
import pytest

import optest
from optest import Float


def double(x):
    return 2 * x


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
@pytest.mark.parametrize("maker", ["empty_like", "zeros_like", "clone"])
@pytest.mark.parametrize(("offset", "words"), [(33, "past the end of"), (-3, "before the start of")])
def test_a_write_outside_an_allocation_is_located(torch, told_apart, raw, dtype, maker, offset, words):
    def op(x, strays=False):
        out = getattr(torch, maker)(x).copy_(2 * x)
        raw(out, 1, offset if offset < 0 else len(x) + 2)[: int(strays)] = 0
        return out

    x = torch.randn(31).to(getattr(torch, dtype))
    found = told_apart(lambda x: op(x, True), op, x, "memory", reference=double, order=0)
    assert (found.probe, found.symptom) == ("base", "stray_write")
    assert f"wrote 1 element {words} the buffer (31,) from {maker} at test_memory.py:" in found.message
    assert f"up to 3 elements ({3 * x.itemsize} bytes) away" in found.message


def test_a_copy_from_one_guard_to_another_is_a_write(torch, told_apart, raw):
    def copy(x, block):
        out, count = torch.empty_like(x), len(x) + -len(x) % block
        raw(out, count)[...] = raw(x, count)
        return out

    found = told_apart(
        lambda x: copy(x, 8), lambda x: copy(x, 1), torch.randn(30), "memory", reference=torch.clone, order=0
    )
    assert "wrote 2 elements past the end" in found.message


def test_an_addition_outside_shows_although_nan_absorbs_it(torch, told_apart, raw):
    def op(x, extra):
        out = torch.zeros_like(x)
        raw(out, len(x) + extra)[...] += np.resize(2 * x.numpy(), len(x) + extra)
        return out

    found = told_apart(lambda x: op(x, 1), lambda x: op(x, 0), torch.rand(8) + 1, "memory", reference=double, order=0)
    assert (found.probe, found.symptom) == ("poisoned", "stray_write")


def test_a_backward_and_its_cotangent_are_guarded(torch, custom, told_apart, raw):
    def backward(gradient, x, extra=0):
        out = torch.empty_like(x)
        raw(out, len(x))[...] = 2 * gradient.numpy() + 0 * raw(gradient, len(x) + extra).sum()
        return out

    wrong, right = custom(double, lambda g, x: backward(g, x, 5)), custom(double, backward)
    found = told_apart(wrong, right, torch.randn(9, requires_grad=True), "memory", reference=double)
    assert "read past the end of out_grad (9,), up to 5 elements (20 bytes) away" in found.message
    unset = custom(double, lambda g, x: torch.cat([2 * g[1:], torch.empty(1)]).roll(1))
    found = told_apart(unset, right, torch.randn(9, requires_grad=True), "memory", reference=double)
    assert "left 1 element of the buffer (1,) from empty at test_memory.py" in found.message


def test_the_body_of_a_custom_op_is_guarded(torch, failures, raw):
    @torch.library.custom_op("optest_memory::double", mutates_args=())
    def op(x: torch.Tensor, extra: int) -> torch.Tensor:
        out = torch.empty_like(x)
        raw(out, len(x) + extra)[...] = np.resize(2 * x.numpy(), len(x) + extra)
        return out

    for function in (op, torch.ops.optest_memory.double):
        for extra in (0, 1):
            found = failures(function, (torch.randn(7), extra), reference=lambda x, _: 2 * x, order=0, probes=False)
            assert [record.symptom for record in found] == ["stray_write"] * extra


@pytest.mark.parametrize(("reduce", "reference"), [(np.fmax, "amax"), (np.fmin, "amin")])
def test_a_read_that_ignores_nan_shows_under_another_poison(torch, told_apart, raw, reduce, reference):
    def op(x, block):
        return torch.tensor(reduce.reduce(raw(x, len(x) + -len(x) % block)))

    found = told_apart(
        lambda x: op(x, 8), lambda x: op(x, 1), torch.randn(32), "memory", reference=getattr(torch, reference), order=0
    )
    assert found.probe == "poisoned" and "read past the end of x (31,), up to 1 element" in found.message


def test_the_gaps_of_a_strided_argument_are_poisoned(torch, failures, raw):
    def reading(x):
        return 2 * x + 0 * torch.tensor(raw(x, 2)[1])

    def writing(x):
        out = 2 * x
        raw(x, 2)[1] = raw(x, 2)[1] if x.is_contiguous() else 0
        return out

    for op, words in (
        (reading, "read the gaps between the elements of x"),
        (writing, "in the gaps between those of x"),
    ):
        (found,) = failures(op, torch.randn(4, 6), reference=double, order=0, probes=["strided"])
        assert words in found.message


def test_memory_that_is_read_before_it_is_set(torch, told_apart):
    def op(x, allocate):
        return allocate(x.shape[1]).add_(x.sum(0))

    found = told_apart(
        lambda x: op(x, torch.empty),
        lambda x: op(x, torch.zeros),
        torch.randn(4, 6),
        "memory",
        reference=lambda x: x.sum(0),
        order=0,
    )
    assert "before it had set its elements" in found.message


def test_an_op_without_a_reference_differs_from_itself(torch, failures):
    def op(x):
        out = torch.empty_like(x)
        out[: len(x) // 2 * 2] = 2 * x[: len(x) // 2 * 2]
        return out

    found = failures(op, torch.randn(8, 3), order=0, probes=["ragged_rows"])
    assert "left 3 elements of the buffer (9, 3) from empty_like" in found[0].message
    assert "the first at [8, 0]" in found[0].message


def test_guards_change_nothing_that_an_op_may_rely_on(torch):
    def op(x):
        assert x.storage_offset() == 0 and x.untyped_storage().nbytes() == x.nbytes and x.data_ptr() % 64 == 0
        out = torch.empty(1, dtype=x.dtype).resize_(x.shape)
        return torch.mul(x, 2, out=out)

    records = optest.check(op, torch.randn(4, 6), reference=double, order=0, probes=["memory"])
    assert records[-1].notes == ["what the op allocates has no guards, since it resizes them"]


def test_attention_modules_keep_their_fast_path(torch, monkeypatch):
    module, calls = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval().requires_grad_(False), []
    fast = torch._native_multi_head_attention
    monkeypatch.setattr(torch, "_native_multi_head_attention", lambda *x: calls.append(x[0].dtype) or fast(*x))
    plain = torch.nn.MultiheadAttention(8, 2, batch_first=True).requires_grad_(False).double()
    plain.load_state_dict(module.state_dict())

    def reference(x):
        return plain(*[x.double()] * 3)[0].to(x.dtype)

    optest.check(lambda x: module(x, x, x)[0], torch.randn(2, 4, 8), reference=reference, order=0, probes=False)
    assert torch.float32 in calls


def store_in_blocks(x):
    out = np.empty_like(x)
    np.lib.stride_tricks.as_strided(out, (x.size + x.size % 2,), (x.itemsize,))[...] = 0
    out[...] = 2 * x
    return out


def store_in_pairs(x):
    out = np.empty_like(x)
    out[: len(x) // 2 * 2] = 2 * x[: len(x) // 2 * 2]
    return out


@pytest.mark.parametrize(
    ("op", "words"), [(store_in_blocks, "wrote 1 element past"), (store_in_pairs, "left 1 element")]
)
def test_numpy_is_guarded_and_its_failures_shrink_to_a_script(failures, shows, op, words):
    assert not failures(op, np.linspace(1, 2, 32), reference=double, order=0, probes=False)
    (found,) = failures(op, np.linspace(1, 2, 32), reference=double, order=0, probes=["ragged_rows"])
    assert words in found.message and "np.empty_like at test_memory.py" in found.message
    assert "Smallest failing input: x = [1.0]" in found.message and shows(found)
    assert type(np) is type(sys)


def test_numpy_may_resize_what_it_allocates(failures):
    def op(x, factor):
        out = np.empty(1)
        out.resize(x.shape, refcheck=False)
        return np.multiply(x, factor, out=out)

    for factor in (2, 3):
        found = failures(op, (np.ones(4), factor), reference=lambda x, _: x + x, order=0, probes=["memory"])
        assert {record.symptom for record in found} == ({"value"} if factor == 3 else set())


def test_a_class_is_guarded_too(run, make):
    records = run(make(store_in_blocks, reference=double, inputs={"x": Float((6,))}))
    assert {record.symptom for record in records.failed} == {"stray_write"}


def test_paddles_arguments_are_guarded_as_views(told_apart):
    paddle = pytest.importorskip("paddle")
    import ctypes

    def op(x, extra):
        memory = np.ctypeslib.as_array((ctypes.c_float * (len(x) + extra)).from_address(x.data_ptr()))
        return 2 * x + float(np.fmax.reduce(memory) > 1000)

    found = told_apart(
        lambda x: op(x, x.offset > 0), lambda x: op(x, 0), paddle.linspace(0, 1, 8), "memory", reference=double, order=0
    )
    assert "read past the end of x (8,), up to 1 element" in found.message


CRASHING = """
import ctypes, numpy as np, optest
op = lambda x: 2 * x if len(x) > 1 else ctypes.string_at(0)
optest.check(op, np.ones((4, 3)), reference=lambda x: x + x, order=0, name="twice")
"""


def test_a_crash_in_a_plain_script_names_the_probe():
    done = subprocess.run([sys.executable, "-c", CRASHING], capture_output=True, text=True)
    assert done.returncode < 0
    assert "<optest: probe one_row of twice>" in done.stderr and "<optest: on x (1, 3)>" in done.stderr
