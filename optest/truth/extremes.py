"""What is expected on extreme values, where a reference can fail too and an absolute floor would hide a fault."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from optest import dtypes
from optest.arrays import Arrays
from optest.errors import tried
from optest.judge import Expected, ExpectedArray
from optest.judge.expected import OVERFLOW, UNDEFINED
from optest.truth import limits
from optest.truth.allowance import STEPS
from optest.truth.perturb import Perturbed

# Values that take the place of others. An extreme value is one whose square does not fit float16.
_BESIDE_ZERO, _LAST_BESIDE_ZERO = 1e-100, 1e-90
_EXTREME, _IN_PLACE_OF_EXTREME = 256, (0.7, 2.5)
_IN_PLACE_OF_NAN = (0.7, 0.0, -1e30, 1e30)


class Extremes:
    """For the forward on a probe of extreme values."""

    def __init__(self, perturbed: Perturbed) -> None:
        self._perturbed, self._point, self._probe = perturbed, perturbed.point, perturbed.point.sample.extreme
        self._inputs = perturbed.point.stage(0).wide

    def apply(self, expected: Expected) -> Expected:
        return replace(expected, arrays=[self._adjusted(*pair) for pair in enumerate(expected.arrays)])

    def _adjusted(self, which: int, array: ExpectedArray) -> ExpectedArray:
        array, values = array.excusing(UNDEFINED, self._undefined[which]), array.values.ravel()
        if values.dtype.kind != "f" or not values.size:
            return array
        held, is_pointwise = dtypes.limits(array.dtype), self._pointwise[which]
        if self._probe.startswith("near_") and not is_pointwise:
            # In some order of adding them up, its terms overflow.
            has_large_terms = array.terms.get(STEPS, 0.0) > held.eps / 2 * held.largest
            return array.excusing(OVERFLOW, (np.abs(values) > held.largest) | has_large_terms)
        if self._probe == "subnormals" and is_pointwise:
            is_subnormal = (np.abs(values) < held.smallest_normal) & (
                np.abs(values) >= limits.KEPT_STEPS * held.smallest
            )
            return replace(
                array, allowed=np.where(is_subnormal, (1 - limits.KEPT_SHARE) * np.abs(values), array.allowed)
            )
        return replace(array, signed=self._signed[which]) if self._probe == "signed_zeros" and is_pointwise else array

    def _with(self, change: Callable[[int, np.ndarray], np.ndarray]) -> Arrays | None:
        return self._perturbed.run([change(at, x) if x.dtype.kind == "f" else x for at, x in enumerate(self._inputs)])

    @cached_property
    def _undefined(self) -> list[np.ndarray]:
        outputs = self._point.outputs
        masks = [np.zeros(x.shape, bool) for x in outputs]
        for which, x in enumerate(outputs):
            if x.dtype.kind in "iu":
                masks[which] = self._cast_in_vain(which)
            elif x.dtype.kind == "f" and self._probe != "nan":
                # Its formula may have met inf - inf or have overflowed, where another one finds the limit.
                masks[which] = np.isnan(x) if self._probe == "infinities" else ~np.isfinite(x)
            elif x.dtype.kind == "f":
                # No number in the place of a NaN would change it. A formula such as 0 * x still gives it NaN.
                runs = [
                    self._with(lambda _, x, value=value: np.where(np.isnan(x), value, x)) for value in _IN_PLACE_OF_NAN
                ]  # type: ignore[misc]
                found = [run[which] for run in runs if run]
                masks[which] = np.isnan(x) & all(runs) & np.all([each == found[0] for each in found], axis=0)
        return [np.ravel(mask) for mask in masks]

    def _cast_in_vain(self, which: int) -> np.ndarray:
        """If the reference casts to an integer what none can hold, the elements that the extreme values reach.

        Such a cast has no defined result, and processors differ in what they give.
        """
        output, warnings = self._point.outputs[which], io.StringIO()
        reached = np.zeros(output.shape, bool)
        with np.errstate(invalid="log", call=warnings):
            self._perturbed.run(self._inputs)
        for value in _IN_PLACE_OF_EXTREME if "in cast" in warnings.getvalue() else ():
            tame = self._with(lambda _, x, value=value: np.where(np.abs(x) < _EXTREME, x, value))  # type: ignore[misc]
            reached |= tame is not None and tame[which] != output
        return reached

    @cached_property
    def _pointwise(self) -> list[bool]:
        """Whether each element depends on just one of each input. Otherwise it moves with either half of one."""
        outputs, sampler = self._point.outputs, self._point.sampler
        if self._probe in ("nan", "infinities"):
            return [False] * len(outputs)
        shape = tried(lambda: np.broadcast_shapes(*(x.shape for x in self._inputs if x.dtype.kind == "f")))
        found, inputs = [x.shape == shape for x in outputs], [dtypes.widen(x) for x in sampler.ordinary.arrays]

        def moves(at: int, where: np.ndarray) -> list[np.ndarray]:
            nudged = [*inputs[:at], np.where(where, inputs[at] * (1 - limits.SAME), inputs[at]), *inputs[at + 1 :]]
            pairs = zip(sampler.evaluate(nudged), sampler.ordinary.outputs, strict=True)
            return [np.abs(dtypes.widen(new) * 1.0 - old) > 0 for new, old in pairs]

        for at, x in enumerate(inputs):
            half = np.indices(x.shape).sum(0) % 2 == 0
            both = (
                x.dtype.kind == "f"
                and any(found)
                and tried(lambda: [*zip(moves(at, half), moves(at, ~half), strict=True)])
            )
            found = (
                [is_so and not (one & other).any() for is_so, (one, other) in zip(found, both, strict=True)]
                if both
                else found
            )
        return found

    @cached_property
    def _signed(self) -> list[np.ndarray]:
        """A zero's sign counts where the reference gives that of the limit, whichever input's zeros are approached last."""
        outputs = self._point.outputs
        with_zeros = [at for at, x in enumerate(self._inputs) if x.dtype.kind == "f" and (x == 0).any()]
        signed = [(x == 0) & bool(with_zeros) for x in outputs]
        for last in with_zeros:
            beside = self._with(
                lambda at, x, last=last: np.where(
                    x == 0, np.copysign(_LAST_BESIDE_ZERO if at == last else _BESIDE_ZERO, x), x
                )
            )  # type: ignore[misc]
            for which, (output, limit) in enumerate(zip(outputs, beside or outputs, strict=True)):
                signed[which] = (
                    signed[which] & (limit != 0) & (np.signbit(limit.real * 1.0) == np.signbit(output.real * 1.0))
                )
        return [np.ravel(mask) for mask in signed]
