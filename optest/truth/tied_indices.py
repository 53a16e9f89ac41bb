"""Integer outputs, such as those of a sort, that depend on how ties of the inputs are broken."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optest.arrays import Arrays, magnitudes, typical
from optest.judge.expected import TIE, Expected, TiedIndices
from optest.judge.indices import keys_at
from optest.truth import limits
from optest.truth.perturb import Perturbed


def with_choices(expected: Expected, perturbed: Perturbed) -> Expected:
    """Mark the elements that another order among the ties would change."""
    arrays, inputs = list(expected.arrays), perturbed.point.stage(0).wide
    floating = [at for at, x in enumerate(inputs) if x.dtype.kind == "f"]
    keys = floating or [at for at, x in enumerate(inputs) if x.dtype.kind in "iu"]
    for at in keys if any(array.values.dtype.kind in "iu" for array in arrays) else ():
        results = [perturbed.run([*inputs[:at], moved, *inputs[at + 1 :]]) for moved in _reordered(inputs[at])]
        for which, array in enumerate(arrays if all(results) else ()):
            choices = [each[which] for each in filter(None, results)]
            is_open = np.any([choice != choices[0] for choice in choices], 0).ravel()
            if is_open.any() and all(x.dtype.kind in "iu" for x in (array.values, *choices)):
                ties = _positions_in(inputs[at].astype(np.float64), array.values, choices) if len(keys) == 1 else None
                arrays[which] = replace(array, ranged={TIE: is_open | array.ranged.get(TIE, False)}, ties=ties)
    return replace(expected, arrays=arrays)


def _reordered(keys: np.ndarray) -> Iterator[np.ndarray]:
    """All values move the same way, by amounts so unlike that sums of tied terms fall in any order too."""
    values, rng = keys.astype(np.float64), np.random.default_rng(0)
    step = limits.FAINTEST / 32 * np.maximum(np.abs(values), typical(magnitudes(values)) or 1.0)
    for share in (rng.random(values.shape) for _ in range(limits.ORDERS)):
        yield from (np.asarray(values + step * 256**each) for each in (share, 1 - share))


def _positions_in(keys: np.ndarray, values: np.ndarray, choices: Arrays) -> TiedIndices | None:
    """The axis along which every choice names the same keys, if there is one."""
    for axis in (*range(keys.ndim), None):
        ties = TiedIndices(keys, axis)
        if all((keys_at(ties, choice) == keys_at(ties, values)).all() for choice in choices):
            return ties
    return None
