"""Integer outputs, such as those of a sort, that depend on how the ties in a single input are broken."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optest.checks.point import Point


def other_valid_choices(actual: Sequence[np.ndarray], point: Point) -> dict[int, np.ndarray]:
    """For each such output, a flat mask of the elements that may differ from the reference's as they do."""
    arguments = point.stage(0).wide
    inputs = [at for at, argument in enumerate(arguments) if argument.dtype.kind == "f"] or [
        at for at, argument in enumerate(arguments) if argument.dtype.kind in "iu"
    ]
    if len(inputs) != 1 or not any(output.dtype.kind in "iu" for output in point.outputs):
        return {}
    values = arguments[inputs[0]].astype(np.float64)
    step = 2.0**-40 * np.where(values == 0, 2.0**-100, np.abs(values))
    ramp = np.linspace(0.5, 1, values.size).reshape(values.shape)
    shuffled = point.sampler.rng("ties").permutation(ramp.ravel()).reshape(ramp.shape)
    try:
        # All of these move the values the same way, so only the order among ties differs between them.
        outcomes = [
            point.sampler.evaluate([*arguments[: inputs[0]], values + step * order, *arguments[inputs[0] + 1 :]])
            for order in (ramp, 1.5 - ramp, shuffled)
        ]
    except Exception:
        # The reference takes integers only.
        return {}
    masks = {}
    for which, choices in enumerate(zip(*outcomes, strict=False)):
        expected = point.outputs[which]
        if all(choice.dtype.kind in "iu" and choice.shape == expected.shape for choice in (expected, *choices)):
            open_to_choice = np.any([choice != expected for choice in choices], axis=0)
            if np.any([choice != choices[0] for choice in choices]):
                masks[which] = (open_to_choice & _points_at_a_tie(values, actual[which], expected, choices)).ravel()
    return masks


def _points_at_a_tie(
    values: np.ndarray, actual: np.ndarray, expected: np.ndarray, choices: Sequence[np.ndarray]
) -> np.ndarray:
    """Where the outputs are positions along some axis, whether each names the same value as the reference's."""
    verdicts: list[np.ndarray] = []
    for axis in (*range(values.ndim), None):
        if axis is None and verdicts:
            break
        right = _values_at(values, expected, axis)
        if all((_values_at(values, choice, axis) == right).all() for choice in choices):
            verdicts.append(_values_at(values, actual, axis) == right)
    return np.any(verdicts, axis=0) if verdicts else np.ones(expected.shape, bool)


def _values_at(values: np.ndarray, positions: np.ndarray, axis: int | None) -> np.ndarray:
    """NaN for a position that is out of range, and everywhere if the shapes do not allow that axis."""
    length = values.size if axis is None else values.shape[axis]
    valid = (positions >= 0) & (positions < length)
    safe = np.where(valid, positions, 0).astype(np.int64)
    try:
        if axis is None:
            found = values.ravel()[safe]
        else:
            found = np.take_along_axis(values, safe if safe.ndim == values.ndim else np.expand_dims(safe, axis), axis)
        return np.where(valid, found.reshape(positions.shape), np.nan)
    except (ValueError, IndexError):
        return np.full(positions.shape, np.nan)
