"""What can be wrong with a run apart from its values: a shape, a dtype, an overwritten argument."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.judge.verdict import Verdict, describe, failure
from optest.samples.case import COTANGENTS
from optest.samples.point import Point, Stage

_KINDS = {"f": "floating", "c": "complex", "i": "integer", "u": "integer", "b": "bool"}


def misshapen(results: Sequence[np.ndarray], stage: Stage, point: Point, any_dtype: bool = False) -> Verdict | None:
    if any_dtype and not stage.order:
        stage = replace(stage, dtypes=[None] * len(stage.dtypes))
    if len(results) != len(stage.shapes):
        return failure(
            "shape", f"the op returned {len(results)} outputs, but the reference returns {len(stage.shapes)}"
        )
    return _all_of([_misshapen(result, position, stage, point) for position, result in enumerate(results)])


def _misshapen(result: np.ndarray, position: int, stage: Stage, point: Point) -> Verdict | None:
    name, shape, dtype = stage.names[position], stage.shapes[position], stage.dtypes[position]
    if result.shape != shape:
        return failure("shape", f"{describe(name, stage.order)} has shape {result.shape}, not {shape}", name)
    if (found := dtypes.name_of(result)) == dtype:
        return None
    if dtype is None:
        kind = _KINDS[point.outputs[position].dtype.kind]
        is_right = kind == _KINDS.get("f" if found in dtypes.BORROWED else result.dtype.kind)
        return None if is_right else failure("dtype", f"{name} has dtype {found}, but the reference's is {kind}", name)
    hint = "; if that is meant, declare it in out_dtypes"
    if stage.order or point.case.out_dtypes or point.case.examples or point.form.dtypes:
        hint = " as the reference's" if any(point.form.dtypes) and not stage.order and not point.case.out_dtypes else ""
    return failure("dtype", f"{describe(name, stage.order)} has dtype {found}, not {dtype}{hint}", name)


def overwritten(
    before: Sequence[np.ndarray], after: Sequence[np.ndarray] | None, stage: Stage, free: Callable[[int], bool]
) -> Verdict | None:
    found: list[Verdict | None] = []
    for position, (name, one, other) in enumerate(zip(stage.argument_names, before, after or (), strict=False)):
        if not free(position) and not same_bits([one], [other]):
            declared = COTANGENTS if name.startswith("out") and "_grad" in name else name
            hint = f"If it is meant to, name {declared!r} in mutates."
            found.append(failure("mutation", f"the call overwrote its argument {name}\n{hint}", name))
    return _all_of(found)


def _all_of(verdicts: Sequence[Verdict | None]) -> Verdict | None:
    """The first failure with the others, so that a known fault about one array hides none."""
    failures = [verdict for verdict in verdicts if verdict]
    return replace(failures[0], others=failures[1:]) if failures else None


def widened(results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Copies in double precision, since judging may call the op again and it may reuse its memory."""
    return [dtypes.widen(x.copy() if x.itemsize >= 8 or not dtypes.is_floating(x) else x) for x in results]


def same_bits(these: Sequence[np.ndarray], those: Sequence[np.ndarray]) -> bool:
    return all(x.shape == y.shape and _same_bits(x, y) for x, y in zip(these, those, strict=True))


def _same_bits(before: np.ndarray, after: np.ndarray) -> bool:
    if before.size > 4096 and before.itemsize == after.itemsize <= 8:
        return np.array_equal(before.view(f"u{before.itemsize}"), after.view(f"u{before.itemsize}"))
    return before.tobytes() == after.tobytes()
