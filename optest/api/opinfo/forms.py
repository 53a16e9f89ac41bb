"""The functions that an entry stands for on one sample: its op, its numpy reference, in place, and with `out=`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.api.opinfo.database import OTHER_DEFAULTS, UNORDERED, torch
from optest.errors import tolerating
from optest.samples.case import Reference
from optest.samples.template import leaves, mapped

Function = Callable[..., Any]


def as_tested(entry: Any, sample: Any, function: Function) -> Function:
    """As PyTorch's gradient tests call it: on a symmetric input if it needs one, and for the outputs' unique part."""
    wrapper, process = entry.gradcheck_wrapper, sample.output_process_fn_grad

    def tested(*args: Any, **kwargs: Any) -> Any:
        result = process(wrapper(function, *args, **kwargs))
        return _in_order(result) if entry.name in UNORDERED else result

    return function if _is_plain(entry, sample) else tested


def _in_order(result: Any) -> Any:
    """Eigenvalues and any vectors, sorted along a slanted line, on which no conjugate pair ties."""
    values = result if isinstance(result, torch.Tensor) else result[0]
    order = (values.real + values.imag / 3).argsort(-1)
    if values is result:
        return values.gather(-1, order)
    return values.gather(-1, order), result[1].gather(-1, order.unsqueeze(-2).expand_as(result[1]))


def on_device(function: Function, device: str) -> Function:
    """The samples are made on the CPU, and those of an op that creates a tensor name it."""

    def moved(value: Any, _: str) -> Any:
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value

    def placed(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = mapped(moved, [args, kwargs])
        with torch.device(device):
            return function(*args, **kwargs)

    return placed


def _is_plain(entry: Any, sample: Any) -> bool:
    """Whether `as_tested` changes nothing."""
    if entry.name in UNORDERED:
        return False
    mark = object()
    try:
        return entry.gradcheck_wrapper(lambda x: x, mark) is mark and sample.output_process_fn_grad(mark) is mark
    except Exception:
        return False


def _changed(sample: Any, change: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The sample's arguments, with a change to each tensor."""
    call = [(sample.input, *sample.args), dict(sample.kwargs)]
    return mapped(lambda x, _: change(x) if isinstance(x, torch.Tensor) else x, call)


def tensors_of(sample: Any) -> list[Any]:
    found: list[Any] = []
    _changed(sample, found.append)
    return found


def on_copies(function: Function, sample: Any) -> Any:
    args, kwargs = _changed(sample, lambda x: x.detach().clone())
    return function(*args, **kwargs)


def written(function: Function, sample: Any) -> tuple[int, ...]:
    """The positions among the sample's tensors of those that the function changes."""
    tensors: dict[int, tuple[Any, Any]] = {}
    args, kwargs = _changed(sample, lambda x: tensors.setdefault(id(x), (x, x.detach().clone()))[1])
    function(*args, **kwargs)
    return tuple(at for at, pair in enumerate(tensors.values()) if not torch.equal(*pair))


def numpy_reference(entry: Any, sample: Any, outputs: Sequence[Any]) -> Reference | None:
    """The entry's own, if it takes this sample and gives outputs of the op's form in double precision."""
    if entry.ref is None or entry.name in OTHER_DEFAULTS or not _is_plain(entry, sample):
        return None

    kinds = [str(getattr(x, "dtype", "")).removeprefix("torch.") for x in outputs]
    wraps = kinds[0] if len(kinds) == 1 and "int" in kinds[0] else None

    def plain(value: Any, _: str) -> Any:
        if isinstance(value, torch.dtype):
            return dtypes.to_numpy(dtypes.wide(dtypes.canonical(value)))
        return tuple(value) if isinstance(value, torch.Size) else value

    def reference(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = mapped(plain, [args, kwargs])
        result = entry.ref(*args, **kwargs)
        # numpy sums narrow integers in a wider dtype, where the op's own result wraps around.
        return np.asarray(result).astype(wraps) if wraps and np.asarray(result).dtype.kind in "iu" else result

    with tolerating():
        args, kwargs = _changed(sample, lambda x: dtypes.widen(backends.given(x).array))
        with np.errstate(all="ignore"):
            found = [np.asarray(x) for x in leaves(reference(*args, **kwargs))]
        own = [backends.given(torch.as_tensor(x)).array for x in outputs]
        if [_form(x) for x in found] == [_form(dtypes.widen(x)) for x in own]:
            return Reference(reference, label="the entry's numpy reference")
    return None


def _form(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype if array.dtype.kind in "fc" else array.dtype.kind == "b"


def others(entry: Any, sample: Any) -> Iterator[tuple[str, Function, int]]:
    """Each further form that fits the sample: its name, its function, and the highest order that it has."""
    result, first = on_copies(entry.op, sample), sample.input
    tensors = [result] if isinstance(result, torch.Tensor) else result if isinstance(result, tuple | list) else []
    keeps_form = all(isinstance(x, torch.Tensor) for x in (result, first)) and (
        result.dtype == first.dtype and result.numel() == first.numel() and not sample.broadcasts_input
    )

    def in_place(input: Any, *args: Any, **kwargs: Any) -> Any:
        entry.inplace_variant(input := input.clone(), *args, **kwargs)
        return input

    def with_out(*args: Any, **kwargs: Any) -> Any:
        # Filled with what no result would be by chance.
        buffers = [torch.full_like(x, 77, device=torch.get_default_device()) for x in tensors]
        out = buffers[0] if isinstance(result, torch.Tensor) else tuple(buffers)
        entry.op(*args, **kwargs, out=out)
        return type(result)(out) if hasattr(result, "n_fields") else out

    if entry.inplace_variant and keeps_form:
        yield "in place", as_tested(entry, sample, in_place), int(bool(entry.supports_inplace_autograd))
    if entry.supports_out and tensors and all(isinstance(x, torch.Tensor) for x in tensors):
        yield "out=", as_tested(entry, sample, with_out), 0


def survives_copying(tested: Function, copy: tuple[Any, Any], op: Function, sample: Any) -> bool:
    """False for an error input that is wrong only in how its tensors share memory or want gradients."""

    def raises(function: Function, args: Any, kwargs: Any) -> str:
        try:
            function(*args, **kwargs)
        except Exception as error:
            return repr(error)
        return ""

    return raises(tested, *copy) == raises(op, (sample.input, *sample.args), sample.kwargs)


def plain_copy(sample: Any) -> tuple[Any, Any]:
    copies: dict[int, Any] = {}
    plain = torch.contiguous_format
    return _changed(sample, lambda x: copies.setdefault(id(x), x.detach().clone(memory_format=plain)))
