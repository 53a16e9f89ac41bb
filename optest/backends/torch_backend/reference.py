"""A function as the truth: in float64 throughout, and with its steps open to noise."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from optest import dtypes
from optest.backends.base import Function, Outcome, Program, Request
from optest.backends.choices import COMPARISON, ORDER, Choices, Sway
from optest.backends.forward import by_reverse_mode
from optest.backends.noise import Noise, Shake
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import vjp
from optest.backends.torch_backend.exchange import reseed, run_on_copies
from optest.backends.torch_backend.registration import uncompiled

_SINGLE = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_COMPLEX = frozenset({torch.complex32, torch.complex64, torch.complex128})
_NEVER_LIFTED = frozenset({torch.float64, torch.complex128, torch.int64, torch.bool, int, float, bool, type(None)})
# Ops that move, choose or compare values, and so round nothing.
_EXACT = frozenset(
    "abs amax amin aminmax cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy cummax cummin embedding eq "
    "flip floor fmax fmin gather ge gt hardtanh hardtanh_backward index index_select isinf isnan kthvalue le "
    "local_scalar_dense lt masked_fill masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum "
    "median min minimum mode ne neg relu repeat roll round scatter select_backward sgn sign slice_backward sort stack "
    "threshold_backward to_copy topk tril triu trunc unsafe_view where argmax argmin".split()
)
_CHOOSING = {
    **dict.fromkeys("amax amin argmax argmin cummax cummin kthvalue max median min sort topk".split(), ORDER),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), ORDER),
    **dict.fromkeys(("ge", "gt", "le", "lt"), COMPARISON),
}
# Their kernels subtract terms that only their formulas show.
_OPENED = frozenset(
    "gelu gelu_backward glu_backward silu_backward mish_backward softmax_backward_data "
    "log_softmax_backward_data".split()
)
# A backward may compute these again, as flash attention's does, so that the weights no longer add up to 1.
_RECOMPUTED = frozenset({"softmax", "safe_softmax"})
# Ops whose random numbers depend on the dtype, and others that draw some.
_DRAWS = frozenset("rand rand_like randn randn_like uniform normal bernoulli exponential cauchy log_normal".split())
_OTHER_DRAWS = frozenset(
    "native_dropout randint randint_like randperm random multinomial rrelu_with_noise geometric poisson".split()
)
# Lifting that moves a result by more than this share has broken the function, as it does a C kernel given float32.
_SAME_FUNCTION = 1e-2
_LIFTED_BY_OPERAND = frozenset("div mul add sub pow sqrt rsqrt log exp reciprocal".split())


class _Op(NamedTuple):
    name: str
    is_aten: bool
    # Whether it works in place, and which further arguments it may update.
    in_place: bool
    updated: tuple[int, ...]
    # Its numbers depend on the dtype. `normal` around a tensor is left out, since that is data and keeps its digits.
    draws_by_dtype: bool


@cache
def _about(op: Any) -> _Op:
    name, is_aten, written = op.overloadpacket.__name__.strip("_"), op.namespace == "aten", private.writes_to(op)
    draws = is_aten and name in _DRAWS and (name != "normal" or private.mutates(op))
    return _Op(name, is_aten, 0 in written, tuple(filter(None, written)), draws)


class _Steps:
    """Stands between the function and PyTorch's kernels."""

    def __init__(
        self, lifts: bool, smooth: bool, drawn_in: Any, shake: Shake | None = None, opened: frozenset[str] = frozenset()
    ) -> None:
        self.lifts, self.smooth, self.shake, self._opened, self._drawn_in = lifts, smooth, shake, opened, drawn_in
        self.lifted = self.draws = False
        self.narrow: set[str] = set()

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        name, is_aten, in_place, updated, draws_by_dtype = _about(op)
        if name in self._opened and op in private.rules():
            with private.intercept(self):
                return private.rules()[op](*args, **kwargs)
        if op.is_view:
            return op(*args, **kwargs)
        if draws_by_dtype:
            return self._draw(op, args, kwargs)
        self.draws |= name in _OTHER_DRAWS
        lifts, kinds, first = self.lifts and is_aten, {getattr(x, "dtype", type(x)) for x in args}, int(in_place)
        if lifts and not kinds <= _NEVER_LIFTED:
            # A half-precision tensor of the function's own, such as a weight, meets the arguments in float64.
            mixed = any(getattr(x, "dtype", None) == torch.float64 and x.ndim for x in args)
            args = (*args[:first], *(self._wide(x, mixed) for x in args[first:]))
        if lifts and kwargs:
            kwargs = {key: value if key == "out" else self._wide(value) for key, value in kwargs.items()}
        copies = []
        if self.shake and name not in _EXACT:
            # An exponent that is off would make the power of a negative number NaN.
            end, given = 1 if name == "pow" else len(args), args
            args = (*args[:first], *map(self._noisy, args[first:end]), *args[max(end, first) :])
            shaken = (at for at in updated if at < len(args) and args[at] is not given[at])
            copies = [(given[at], args[at], args[at].clone()) for at in shaken]
        if kinds.isdisjoint(_COMPLEX):
            result = op(*args, **kwargs)
        else:
            with private.lazy_conjugation():
                result = op(*args, **kwargs)
        for original, copy, before in copies:
            if not torch.allclose(copy, before, rtol=0, atol=0, equal_nan=True):
                original.copy_(copy)
        if lifts and getattr(result, "dtype", None) in _SINGLE and not private.mutates(op):
            # The default dtype, as of a new tensor or of integers that are divided.
            if private.takes_dtype(op):
                return op(*args, **{**kwargs, "dtype": self._wide(result.dtype)})
            if name in _LIFTED_BY_OPERAND:
                return op(args[0].double() if isinstance(args[0], torch.Tensor) else args[0], *args[1:], **kwargs)
        return result

    def _draw(self, op: Any, args: Any, kwargs: Any) -> Any:
        """The numbers that the op under test would draw, whose tensor here is not in float64."""
        self.draws = True
        like = args[0] if isinstance(args[0], torch.Tensor) else None
        if (wide := kwargs.get("dtype") or getattr(like, "dtype", None)) not in _SINGLE.values():
            return op(*args, **kwargs)
        narrow = torch.float32 if self.lifted else self._drawn_in
        narrow = torch.promote_types(narrow, torch.complex64) if wide == torch.complex128 else narrow
        args = args if like is None else (like.to(narrow), *args[1:])
        drawn = op(*args, **({**kwargs, "dtype": narrow} if kwargs.get("dtype") else kwargs))
        if like is not None and private.mutates(op):
            return like.copy_(drawn)
        # In a half precision it stays so, since a threshold that it is compared with is rounded too.
        return drawn if narrow.itemsize < 4 and _about(op).name.startswith("rand") else drawn.to(wide)

    def _wide(self, value: Any, mixed: bool = False) -> Any:
        if isinstance(value, list):
            return [item if type(item) is int else self._wide(item) for item in value]
        dtype = value.dtype if isinstance(value, torch.Tensor) else value
        if not isinstance(dtype, torch.dtype) or dtype in _SINGLE.values():
            return value
        if dtype not in _SINGLE:
            if not dtype.is_floating_point:
                return value
            if not self.smooth and not (mixed and value is not dtype):
                if value is dtype:
                    self.narrow.add("float16" if dtype == torch.float16 else "bfloat16")
                return value
        self.lifted = True
        wide = _SINGLE.get(dtype, torch.float64)
        return wide if value is dtype else value.to(wide)

    def _noisy(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype not in _SINGLE.values() or value.layout != torch.strided:
            return value
        assert self.shake is not None
        return self.shake(value).to(value.device)


class ReferenceProgram(Program):
    def __init__(self, request: Request, examples: Sequence[np.ndarray], device: torch.device, smooth: bool) -> None:
        self._function = by_reverse_mode(request, vjp, torch.ones_like, lambda: reseed(device))
        self._device, self._smooth = device, smooth
        self._steps = partial(_Steps, smooth=smooth, drawn_in=getattr(torch, dtypes.real_part(request.drawn_in)))
        self._opened = _OPENED | _RECOMPUTED if request.order else _OPENED
        # The arguments and the outcome of the run that was made to study the function, until they are asked for.
        self._studied: tuple[Sequence[np.ndarray], Outcome] | None = None
        if known := request.forward:
            self.lifted, self.rounds_to, self.draws = known.lifted, known.rounds_to, known.draws
        else:
            self.lifted = self._may_lift(request.function, examples[: request.arity], is_asked=not request.order)

    def _may_lift(self, forward: Function, inputs: Sequence[np.ndarray], is_asked: bool) -> bool:
        steps = self._steps(True)
        try:
            lifted = self._run(forward, inputs, steps)
        except Exception:
            return False
        self.rounds_to, self.draws = dtypes.coarsest(steps.narrow) if steps.narrow else "", steps.draws
        if steps.lifted and not self._smooth:
            # If this raises, it mixes the arguments with float32 tensors of its own, which only lifting reconciles.
            with suppress(Exception):
                plain = self._run(forward, inputs, self._steps(False) if self.draws else None)
                if not all(map(_alike, lifted.results, plain.results)):
                    return False
        self._studied = (inputs, lifted) if is_asked else None
        return steps.lifted

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        studied, self._studied = self._studied, None
        if studied and not audit and all(map(operator.is_, arrays, studied[0])):
            return studied[1]
        return self._run(self._function, arrays, self._steps(self.lifted) if self.lifted or self.draws else None, audit)

    def run_noisy(self, arrays: Sequence[np.ndarray], noise: Noise) -> Sequence[np.ndarray]:
        def run(shake: Shake) -> Sequence[np.ndarray]:
            return self._run(self._function, arrays, self._steps(self.lifted, shake=shake, opened=self._opened)).results

        return noise.through(run, torch.where, lambda array: torch.from_numpy(array).to(self._device))

    def run_choosing(self, arrays: Sequence[np.ndarray], sway: Sway) -> Sequence[np.ndarray] | None:
        def factors(shape: tuple[int, ...]) -> torch.Tensor:
            return torch.from_numpy(sway.noise.factors(shape)).to(self._device)

        choices = Choices(sway, factors, torch)
        results = self._run(self._function, arrays, partial(_choosing, choices, self._steps(self.lifted))).results
        return results if choices.met else None

    def _run(
        self, function: Function, arrays: Sequence[np.ndarray], steps: Callable[..., Any] | None, audit: bool = False
    ) -> Outcome:
        def intercepted(*tensors: Any) -> Sequence[Any]:
            with uncompiled(), private.intercept(steps) if steps else nullcontext():
                return function(*tensors)

        return run_on_copies(intercepted, arrays, self._device, audit)


def _choosing(choices: Choices, steps: _Steps, op: Any, args: Any, kwargs: Any) -> Any:
    def listed(value: Any) -> Sequence[Any]:
        return value if isinstance(value, list | tuple) else [value]

    name = _about(op).name
    if (kind := _CHOOSING.get(name)) and not private.mutates(op):
        results = choices.step(kind, lambda moved: listed(steps(op, moved, kwargs)), args)
        result = results[0] if len(results) == 1 else tuple(results)
    else:
        result = steps(op, args, kwargs)
    choices.mark(listed(result), not op.is_view and name not in _EXACT, [x for each in args for x in listed(each)])
    return result


def _alike(lifted: np.ndarray, plain: np.ndarray) -> bool:
    """On the whole, since float32 may overflow or cancel in some elements."""
    if lifted.shape != plain.shape:
        return False
    one, other = (dtypes.widen(array.ravel()[:: array.size // 1024 | 1]) * 1.0 for array in (lifted, plain))
    room = _SAME_FUNCTION * (np.abs(other) + np.abs(other[np.isfinite(other)]).clip(max=1).max(initial=1e-3))
    return 2 * np.count_nonzero(np.isfinite(other) & ~(np.abs(one - other) <= room)) <= one.size
