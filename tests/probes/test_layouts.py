"""Layouts whose last stride is 1, and the difference between declining a layout and tripping over it."""

import mmap
import sys

import numpy as np
import pytest

import optest
from optest.backends.far_apart import far_apart, gaps_spared

X = np.random.default_rng(0).normal(size=(3, 4, 5, 6)).astype(np.float32)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reserves memory")


def double(x):
    return 2 * x


def assuming_dense_rows(x):
    x = x if x.strides[-1] == x.itemsize else np.ascontiguousarray(x)
    return 2 * np.lib.stride_tricks.as_strided(x, x.shape, np.ones(x.shape, x.dtype).strides)


def offsets_in_32_bits(x):
    offsets = (np.arange(len(x)) * (x.strides[0] // x.itemsize)).astype(np.int32)
    return 2 * x * (offsets >= 0).reshape(-1, *[1] * (x.ndim - 1)).astype(x.dtype)


@pytest.mark.parametrize(
    ("op", "probe"),
    [
        (assuming_dense_rows, "padded"),
        (assuming_dense_rows, "swapped"),
        pytest.param(offsets_in_32_bits, "far_apart", marks=on_linux),
    ],
)
def test_faults_that_a_last_stride_of_1_lets_through(told_apart, shows, op, probe):
    found = told_apart(op, lambda x: x + x, X, probe, reference=double, order=0)
    assert shows(found) and f'skip_probes={{"{probe if probe == "far_apart" else "layouts"}"' in found.message


@on_linux
def test_rows_that_lie_far_apart_commit_no_memory(torch):
    import resource

    def op(x):
        return 2 * x.as_strided(x.shape, x.stride())

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    records = optest.check(op, torch.randn(64, 8, requires_grad=True), reference=double, probes=["far_apart"])
    assert [record.status for record in records] == ["passed"] * 4
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**20


@on_linux
def test_rows_that_are_freed_meanwhile_make_no_room_for_a_copy_of_the_gaps():
    earlier = [far_apart(X)]
    with gaps_spared(True), pytest.raises(MemoryError):
        earlier.clear()
        np.empty(2**31, np.float32)


@on_linux
def test_a_numpy_op_gets_no_memory_for_the_gaps():
    def op(x):
        room = np.zeros(2**31 if x.strides[0] > 2**31 else 1, np.float32)
        return 2 * x + room[0]

    last = optest.check(op, X, reference=double, order=0, probes=["far_apart"])[-1]
    assert last.status == "skipped" and "all that lies between the rows" in last.message


@on_linux
def test_memory_that_cannot_be_reserved_is_said_so(monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr(mmap, "mmap", refuse)
    last = optest.check(offsets_in_32_bits, X, reference=double, order=0, probes=["far_apart"])[-1]
    assert last.status == "skipped" and "could not be reserved" in last.message


def test_a_layout_may_be_declined_on_purpose_but_not_by_accident(torch, custom, outcome):
    def asserting(x):
        assert x.stride(-1) == 1
        return 2 * x

    def raising(x):
        if not x.is_contiguous():
            raise ValueError("no strides")
        return 2 * x

    def checking(x):
        torch._check(x.is_contiguous())
        return 2 * x

    def statuses(op):
        records = outcome(op, torch.randn(4, 6, requires_grad=True), reference=double, probes=["transposed"])
        return [record.status for record in records if record.probe == "transposed"]

    for op in (asserting, raising, checking):
        assert statuses(op) == ["unsupported", "passed"]
    assert statuses(lambda x: 2 * x.view(-1).view(x.shape)) == ["failed", "failed"]
    # Autograd chooses the layout of a cotangent, so a backward cannot decline one.
    assert statuses(custom(double, lambda g, x: asserting(g))) == ["passed", "failed"]


def test_flash_attention_passes_at_the_first_attempt(torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def flash(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    args = [torch.randn(2, 2, 8, 4, requires_grad=True) for _ in "qkv"]
    records = optest.check(flash, args, reference=lambda q, k, v: (q @ k.mT / 2).softmax(-1) @ v, probes=["layouts"])
    assert any("refused" in record.message for record in records)


def test_a_random_op_gets_the_layouts_that_leave_its_draws_alone(torch, told_apart):
    def dropout(x, dense=False):
        keep = torch.rand(x.shape) < 0.5
        return (x.as_strided(x.shape, keep.stride()) if dense else x) * keep

    x = torch.randn(4, 6)
    told_apart(lambda x: dropout(x, True), lambda x: dropout(x), x, "transposed", reference=dropout, order=0)
    records = optest.check(torch.nn.functional.dropout, x, order=0, probes=["transposed", "strided"])
    assert [(record.probe, record.status) for record in records[1:]] == [("strided", "passed")]


def test_an_op_that_would_fill_the_memory_between_the_rows_is_stopped(torch, outcome):
    x, row = torch.randn(5, 4), torch.randn(4)
    records = outcome(lambda x, row: torch.select_scatter(x, row, 0, 1), (x, row), order=0, probes=["far_apart"])
    (record,) = [record for record in records if record.probe == "far_apart"]
    assert record.status == "skipped" and "all that lies between the rows" in record.message
