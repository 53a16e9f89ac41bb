"""Integer results that hold positions, where any position of an equal value is right. These are judged on the host."""

from __future__ import annotations

import numpy as np

from optest.judge.expected import TiedIndices


def valid_choices(actual: np.ndarray, values: np.ndarray, ties: TiedIndices | None) -> np.ndarray | bool:
    if ties is None:
        return True
    valid = keys_at(ties, actual) == keys_at(ties, values)
    if ties.axis is not None and values.ndim == ties.keys.ndim and not _repeats(values, ties.axis).any():
        valid &= ~_repeats(actual, ties.axis)
    return valid.ravel()


def positions_in(keys: np.ndarray, values: np.ndarray, choices: np.ndarray) -> TiedIndices | None:
    """The axis along which every valid choice names the same keys as `values`, if there is one."""
    for axis in (*range(keys.ndim), None):
        ties = TiedIndices(keys, axis)
        if all((keys_at(ties, choice) == keys_at(ties, values)).all() for choice in choices):
            return ties
    return None


def _repeats(positions: np.ndarray, axis: int) -> np.ndarray:
    """Where a position also stands elsewhere on its line."""
    lines = np.moveaxis(positions, axis, -1)
    order = lines.argsort(-1)
    equal = np.diff(np.take_along_axis(lines, order, -1)) == 0
    in_order, repeated = np.zeros(lines.shape, bool), np.zeros(lines.shape, bool)
    in_order[..., 1:] = equal
    in_order[..., :-1] |= equal
    np.put_along_axis(repeated, order, in_order, -1)
    return np.moveaxis(repeated, -1, axis)


def keys_at(ties: TiedIndices, positions: np.ndarray) -> np.ndarray:
    """NaN for a position that is out of range, and everywhere if the shapes do not allow that axis."""
    keys, axis = ties.keys, ties.axis
    valid = (positions >= 0) & (positions < (keys.size if axis is None else keys.shape[axis]))
    safe = np.where(valid, positions, 0).astype(np.int64)
    try:
        if axis is None:
            found = keys.ravel()[safe]
        else:
            found = np.take_along_axis(keys, safe if safe.ndim == keys.ndim else np.expand_dims(safe, axis), axis)
        return np.where(valid, found.reshape(positions.shape), np.nan)
    except (ValueError, IndexError):
        return np.full(positions.shape, np.nan)
