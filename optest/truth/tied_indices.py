"""Integer outputs, such as those of a sort, that depend on how ties are broken or on a rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from optest.judge.compare import keys_at
from optest.judge.expected import TIE, ExpectedArray, TiedIndices
from optest.truth.sizes import magnitudes, typical

Arrays = Sequence[np.ndarray]

# The middle one of three tied values keeps its place in a third of all orders, so this many miss it once in 500,000.
_ORDERS = 12
# Values move by a hair or up to this many, so that sums of unlike terms that are tied fall in any order too.
_HAIR, _SPREAD = 2.0**-47, 256
_ROUNDINGS = 6


def with_choices(
    arrays: Sequence[ExpectedArray], evaluate: Callable[[Arrays], Arrays], inputs: Arrays, noise: float
) -> list[ExpectedArray]:
    """Mark the elements that another order among ties would change, and excuse those that a rounding would."""
    rng = np.random.default_rng(0)
    floating = [at for at, x in enumerate(inputs) if x.dtype.kind == "f"]
    keys = floating or [at for at, x in enumerate(inputs) if x.dtype.kind in "iu"]

    def outcomes(changes: Iterator[dict[int, np.ndarray]]) -> list[Arrays]:
        try:
            found = [evaluate([np.asarray(change.get(at, x)) for at, x in enumerate(inputs)]) for change in changes]
        except Exception:
            # The reference takes integers only, or rejects the moved values.
            return []
        return found if all([x.shape for x in each] == [x.values.shape for x in arrays] for each in found) else []

    def reordered(at: int) -> Iterator[dict[int, np.ndarray]]:
        """All values move the same way, so that only the order among the ties of this one input differs."""
        values = inputs[at].astype(np.float64)
        step = _HAIR * np.maximum(np.abs(values), typical(magnitudes(values)) or 1.0)
        for share in (rng.random(values.shape) for _ in range(_ORDERS)):
            yield from ({at: values + step * _SPREAD**each} for each in (share, 1 - share))

    def rounded() -> Iterator[dict[int, np.ndarray]]:
        """In pairs, of which the second breaks exact ties alike and moves nothing else."""
        for _ in range(_ROUNDINGS):
            signs = {
                at: rng.uniform(0.5, 1, inputs[at].shape) * rng.choice((-1, 1), inputs[at].shape) for at in floating
            }
            for by in (noise, noise * 2.0**-16, -noise, -noise * 2.0**-16):
                yield {at: inputs[at] * (1 + by * sign) for at, sign in signs.items()}

    orders = {at: outcomes(reordered(at)) for at in keys}
    roundings = outcomes(rounded()) if floating and noise > _HAIR * _SPREAD else []
    marked = []
    for which, array in enumerate(arrays):
        if array.values.dtype.kind not in "fc":
            changed = [far[which] != near[which] for far, near in zip(roundings[::2], roundings[1::2], strict=True)]
            array = replace(array, excused={TIE: np.any(changed, 0).ravel()}) if np.any(changed) else array
        for at, results in orders.items() if array.values.dtype.kind in "iu" else ():
            choices = [each[which] for each in results]
            open_to_choice = np.any([choice != choices[0] for choice in choices], 0).ravel()
            if open_to_choice.any() and all(choice.dtype.kind in "iu" for choice in choices):
                open_to_choice |= array.ranged.get(TIE, False)
                ties = array.ties or _positions_in(inputs[at].astype(np.float64), array.values, choices)
                array = replace(array, ranged={TIE: open_to_choice}, ties=ties if len(keys) == 1 else None)
        marked.append(array)
    return marked


def _positions_in(keys: np.ndarray, values: np.ndarray, choices: Arrays) -> TiedIndices | None:
    """The axis along which every choice names the same keys, if there is one."""
    for axis in (*range(keys.ndim), None):
        ties = TiedIndices(keys, axis)
        if all((keys_at(ties, choice) == keys_at(ties, values)).all() for choice in choices):
            return ties
    return None
