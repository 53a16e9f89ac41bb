"""Give each step of a reference the noise of the dtype that it would round to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from optest import dtypes
from optest.backends.noise import Amplitudes, Kind, Noise, Precision, Step, kinds
from optest.backends.torch_backend import private
from optest.backends.torch_backend.lifting import Lifting, about

KINDS = kinds(
    exact="abs amax amin aminmax argmax argmin cat ceil clamp clamp_max clamp_min clone conj conj_physical "
    "constant_pad_nd convert_element_type copy cummax cummin diag_embed diagonal_backward embedding empty empty_like "
    "empty_strided eq eye fill flip floor fmax fmin full full_like gather ge gt hardtanh hardtanh_backward index "
    "index_copy index_fill index_select isinf isnan kthvalue le lift_fresh local_scalar_dense lt masked_fill "
    "masked_scatter masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum mode "
    "nan_to_num ne neg new_empty new_empty_strided new_full new_ones new_zeros ones ones_like reflection_pad1d "
    "reflection_pad2d relu repeat replication_pad1d replication_pad2d roll round scalar_tensor scatter select_backward "
    "select_scatter sgn sign slice_backward slice_scatter sort stack take threshold threshold_backward to_copy topk "
    "tril triu trunc unsafe_split unsafe_view where zero zeros zeros_like",
    arithmetic="arange div leaky_relu leaky_relu_backward mul reciprocal rsqrt sqrt",
    addition="add addcdiv addcmul lerp rsub sub",
    elementary="acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 pow "
    "sigmoid sigmoid_backward sin sinh tan tanh tanh_backward",
    sum="cumprod cumsum linalg_vector_norm mean nansum nll_loss_forward prod std sum var var_mean",
    scatter="embedding_dense_backward index_add scatter_add",
    matrix_product="addbmm addmm addmv baddbmm bmm convolution convolution_backward dot mm mv vdot",
)
# The exact steps that only move values, and the others that may jump. Comparisons, orders and compound steps may too.
_MOVING = frozenset(
    "cat clone constant_pad_nd copy empty_like flip full_like gather index index_select masked_fill neg new_empty "
    "new_empty_strided new_full new_ones new_zeros ones_like repeat roll select_backward slice_backward stack "
    "to_copy tril triu unsafe_view where zero zeros_like".split()
)
_JUMPING = frozenset({"atan2", "leaky_relu_backward"})
# Fused kernels whose steps matter: they subtract terms, or share a rounding among the elements of a row.
_OPENED = frozenset(
    "gelu gelu_backward glu_backward log_softmax log_softmax_backward_data logsumexp mish_backward native_batch_norm "
    "native_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm "
    "native_layer_norm_backward safe_softmax silu silu_backward softmax softmax_backward_data".split()
)
_DOUBLE = (torch.float64, torch.complex128)


class Noisy:
    """Runs steps on float64 tensors, each with the noise of the precision that it is given."""

    def __init__(self, noise: Noise, lifting: Lifting) -> None:
        self.noise, self._lifting = noise, lifting
        self.can_jump = False

    def step(self, precision: Precision, op: Any, args: Any, kwargs: Any) -> Any:
        name, _, in_place, updated, draws = about(op)
        if self.noise.detaches and type(private.running_backward()).__name__.startswith(("AmaxBack", "MaxBack")):
            result = self._lifting(op, args, kwargs)
            # Each of its forms divides or scatters the cotangent.
            return result.zero_() if name in ("div", "scatter") else result
        kind = KINDS.get(name, Kind.COMPOUND)
        if name == "index_put":
            kind = Kind.SCATTER if args[3:] and args[3] else Kind.EXACT
        elif name.startswith(("upsample_", "grid_sampler_")) and "nearest" not in name:
            kind = Kind.RESAMPLING
        is_opened = name in _OPENED and op in private.rules()
        if not (self.can_jump or op.is_view or is_opened) and any(map(_is_double, private.tensors_in(args))):
            self.can_jump = _can_jump(name, kind, args, kwargs)
        if op.is_view or draws or kind is Kind.EXACT:
            result = self._lifting(op, args, kwargs)
            if name in ("amax", "max"):
                self.noise.softmax.meet_maximum((result[0] if isinstance(result, tuple) else result).double())
            return result
        if is_opened:
            with private.intercept(partial(self.step, precision._replace(written=0.0))):
                # The backward of a softmax is told the dtype to cast its result to.
                wide = [args[0].dtype if isinstance(x, torch.dtype) else x for x in args]
                result = private.rules()[op](*wide, **kwargs)
            # As it is written, the kernel rounds its result and nothing else.
            return self.stored(result, self.noise.amplitudes(Step(Kind.CAST, precision._replace(unfused=0.0))), 1)
        if name in ("exp", "exp2"):
            self.noise.softmax.meet_exponential()
        is_scatter = kind is Kind.SCATTER and "out" not in kwargs
        terms = _hits(op, args) if is_scatter else _terms(name, kind, args)
        amplitudes = self.noise.amplitudes(Step(kind, precision, terms, _sums(name, kind, args, terms)))
        # An exponent that is off would make the power of a negative number NaN.
        kept = {*updated, *[1] * (name == "pow"), *[0] * in_place}
        if in_place and amplitudes.operands and _is_double(args[0]):
            args[0].copy_(self._moved(args[0], amplitudes.operands))
        moved = [x if at in kept else self._moved(x, amplitudes.operands) for at, x in enumerate(args)]
        result = self._lifting(op, moved, kwargs)
        if private.mutates(op) and _is_double(result):
            return result.copy_(self.stored(result, amplitudes))
        return self.stored(result, amplitudes)

    def stored(self, result: Any, amplitudes: Amplitudes, count: int | None = None) -> Any:
        """With `count`, only so many of several results."""
        if isinstance(result, tuple | list):
            first = [self.stored(each, amplitudes) for each in result[:count]]
            return (list if isinstance(result, list) else tuple)([*first, *result[len(first) :]])
        return self.noise.stored(result, amplitudes, torch) if _is_double(result) else result

    def _moved(self, value: Any, amplitude: float) -> Any:
        return self.noise.moved(value, amplitude) if amplitude and _is_double(value) else value


def _is_double(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and value.dtype in _DOUBLE and not private.has_no_memory(value)


def _can_jump(name: str, kind: Kind, args: Any, kwargs: Any) -> bool:
    target = args[0].dtype if name == "copy" else kwargs.get("dtype") or torch.float64
    if kind is Kind.EXACT:
        # The maximum itself is continuous. Its backward compares.
        return not ((name in _MOVING or name == "amax") and target.is_floating_point)
    return kind in (Kind.COMPOUND, Kind.RESAMPLING) or name in _JUMPING or bool(kwargs.get("rounding_mode"))


def _hits(op: Any, args: Sequence[Any]) -> int:
    """The most additions that a scatter makes into one place."""
    counts = op(*(torch.ones_like(x) if isinstance(x, torch.Tensor) and _is_inexact(x) else x for x in args))
    return max(int(counts.abs().max()), 1) if counts.numel() else 1


def _is_inexact(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _terms(name: str, kind: Kind, args: Sequence[Any]) -> int:
    """How many terms an element of the result adds up, or an estimate from the longest axis."""
    tensors = [x for x in args if _is_double(x)]
    if kind is Kind.RESAMPLING:
        sizes = [size for x in args if isinstance(x, list) for size in x[2:] or x if isinstance(size, int)]
        return max([1, *sizes, *(size for x in tensors for size in x.shape[2:])])
    if kind not in (Kind.SUM, Kind.MATRIX_PRODUCT, Kind.COMPOUND) or not tensors:
        return 1
    if name.startswith("convolution"):
        weight = args[1 + (is_backward := name != "convolution")]
        # The gradient of the weight adds up over the batch and all positions.
        positions = [x.numel() // max(x.shape[1], 1) for x in args[:2] if is_backward]
        return max(1, *positions, *(weight.numel() // max(size, 1) for size in weight.shape[:2]))
    if kind is Kind.MATRIX_PRODUCT:
        return tensors[-2].shape[-1]
    if name in ("sum", "mean", "nansum", "cumsum", "prod", "var", "var_mean", "std") and tensors[0].ndim:
        axes = args[1] if args[1:] and isinstance(args[1], list | int) else []
        return int(np.prod(np.take(tensors[0].shape, axes))) if axes != [] else tensors[0].numel()
    return max(max(x.shape, default=1) for x in tensors)


def _sums(name: str, kind: Kind, args: Sequence[Any], terms: int) -> int:
    """How many elements its result has. Of a convolution's backward, those of the weight."""
    tensors = [x for x in args if _is_double(x)] if kind in (Kind.SUM, Kind.SCATTER, Kind.MATRIX_PRODUCT) else []
    if not tensors or name == "convolution":
        return 0
    if name == "convolution_backward":
        return int(args[2].numel())
    if kind is Kind.MATRIX_PRODUCT:
        return int(tensors[-2].numel() // max(terms, 1) * (tensors[-1].shape[-1] if tensors[-1].ndim > 1 else 1))
    return 1 if name.startswith("nll_loss") else int(tensors[0].numel() // (max(terms, 1) if kind is Kind.SUM else 1))


class _Shadow(NamedTuple):
    # A float64 tensor whose storage is laid out as the real one is.
    values: Any
    # The unit roundoff that unfused code would store it with.
    unfused: float


class Shadowed:
    """Lets a function run on tensors of its real dtypes, and computes each step on their float64 shadows.

    A function that gets float64 tensors shows no dtypes: `h.to(x.dtype)` does nothing there. Shadows belong to
    storages, so views and writes in place need no care.
    """

    def __init__(self, noisy: Noisy, is_derivative: bool, is_low_level: bool) -> None:
        self._noisy, self._is_derivative = noisy, is_derivative
        self._is_low_level = is_low_level
        self._shadows: WeakKeyDictionary[Any, _Shadow] = WeakKeyDictionary()
        self._coarsest = max(Precision.of(dtype).written for dtype in noisy.noise.arguments)

    def wide(self, tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
            return tensor
        return self._shadow(tensor).values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _shadow(self, tensor: Any) -> _Shadow:
        if (shadow := self._shadows.get(storage := tensor.untyped_storage())) is None:
            whole = tensor.new_empty(0).set_(storage).to(torch.float64, copy=True)
            shadow = self._shadows[storage] = _Shadow(whole, _roundoff(tensor.dtype))
        return shadow

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        name, _, in_place, *_ = about(op)
        if op.is_view or name in ("squeeze", "unsqueeze", "t", "transpose", "as_strided"):
            if (result := op(*args, **kwargs)) is not args[0] and getattr(result, "dtype", None) not in (
                None,
                args[0].dtype,
            ):
                raise NotImplementedError("it reads memory as another dtype")
            return result
        operands = [x for x in private.tensors_in((args, kwargs)) if x.is_floating_point()]
        target = kwargs.get("out", args[0] if in_place else None)
        dtype = target.dtype if isinstance(target, torch.Tensor) else _result_dtype(operands, kwargs)
        # A new tensor takes no values from the one that it is made like.
        sources = [] if name.startswith("new_") or name.endswith("_like") else operands
        unfused = max([_roundoff(dtype), *(self._shadow(x).unfused for x in sources)])
        wide_args, wide_kwargs = private.map_tensors(self.wide, (args, kwargs))
        result = self._noisy.step(Precision(_roundoff(dtype), unfused, True), op, wide_args, wide_kwargs)
        if name in ("to_copy", "copy") and sources and dtype.is_floating_point:
            cast = self._cast(result, sources[-1].dtype, dtype)
            result = result.copy_(cast) if in_place else cast
        if not private.mutates(op):
            return private.map_tensors(partial(self._real, dtype, unfused), result)
        for written in private.tensors_in(target):
            if written.is_floating_point():
                written.copy_(self.wide(written))
                self._shadows[written.untyped_storage()] = self._shadow(written)._replace(unfused=unfused)
        return target if result is not None and target is not None else result

    def _cast(self, wide: Any, source: torch.dtype, target: torch.dtype) -> Any:
        """A cast to a coarser dtype than any argument has is meant, as in quantising. Any other is only a rounding."""
        if (roundoff := _roundoff(target, exact=True)) <= _roundoff(source, exact=True):
            return wide
        if is_meant := target.itemsize < 4 and roundoff > self._coarsest:
            wide = wide.to(target).double()
        # Whether a gradient is rounded at such a cast too is the kernel's choice.
        step = Step(Kind.CAST, Precision(roundoff, roundoff, True))
        return (
            wide
            if is_meant and not self._is_derivative
            else self._noisy.stored(wide, self._noisy.noise.amplitudes(step))
        )

    def _real(self, dtype: torch.dtype, unfused: float, wide: Any) -> Any:
        if wide.is_complex():
            raise NotImplementedError("it computes with complex numbers")
        if not wide.is_floating_point():
            return wide
        wide = wide.double()
        dtype = dtype if dtype.is_floating_point else torch.float32
        # Every step reads the shadow. Only code that takes a tensor's memory needs the real values.
        real = wide.to(dtype, copy=True) if self._is_low_level else torch.empty_like(wide, dtype=dtype)
        if real.stride() != wide.stride() or wide.storage_offset():
            wide = torch.empty_like(real, dtype=torch.float64).copy_(wide)
        self._shadows[real.untyped_storage()] = _Shadow(wide, unfused)
        return real


def _result_dtype(operands: Sequence[Any], kwargs: Any) -> torch.dtype:
    candidates = [x.dtype for x in operands if x.ndim] or [x.dtype for x in operands] or [torch.float32]
    promoted = (
        torch.float32 if {torch.float16, torch.bfloat16} == {*candidates} else max(candidates, key=lambda x: x.itemsize)
    )
    return kwargs.get("dtype") or promoted


@cache
def _roundoff(dtype: torch.dtype, exact: bool = False) -> float:
    """Unless it is `exact`, float8 counts as the bfloat16 that its values are computed in."""
    name = str(dtype).removeprefix("torch.")
    return dtypes.roundoff(name) if exact and name in dtypes.FLOATING else Precision.of(name).written
