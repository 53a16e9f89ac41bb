"""The faults by kind, and the correct ops: each fault's twin once, and the traps."""

from benchmarks.detection.model_code import (
    calls,
    errors,
    excuses,
    integers,
    large,
    layouts,
    magnitudes,
    memory,
    precision,
    ranges,
    rows,
    training,
    tuning,
)
from benchmarks.detection.model_code.traps import TRAPS

KINDS = {
    "beside a mask": magnitudes.BESIDE_A_MASK,
    "beside a large output": magnitudes.BESIDE_A_LARGE_OUTPUT,
    "beside a kink": excuses.BESIDE_A_KINK,
    "beside a tie": excuses.BESIDE_A_TIE,
    "beside an infinite slope": excuses.BESIDE_AN_INFINITE_SLOPE,
    "beside an inexact reference": excuses.BESIDE_AN_INEXACT_REFERENCE,
    "errors like a refusal": errors.LIKE_A_REFUSAL,
    "lost elements at size": large.LOST_AT_SIZE,
    "2% bias at size": large.BIAS,
    "small output detached": magnitudes.SMALL_OUTPUT_DETACHED,
    "training and inference": training.TRAINING_AND_INFERENCE,
    "frozen input": training.FROZEN_INPUT,
    "unused output": training.UNUSED_OUTPUT,
    "same tensor twice": training.SAME_TENSOR_TWICE,
    "second backward": training.SECOND_BACKWARD,
    "module parameter": training.MODULE_PARAMETER,
    "float32 through half precision": precision.THROUGH_HALF_PRECISION,
    "optimizer steps": precision.OPTIMIZER_STEPS,
    "half-precision accumulators": precision.ACCUMULATORS,
    "bias of about 1% or less": precision.SMALL_BIAS,
    "short angles and constants": precision.SHORT_NUMBERS,
    "small elements": precision.SMALL_ELEMENTS,
    "stray writes": memory.STRAY_WRITE,
    "stray reads": memory.STRAY_READ,
    "unset memory": memory.UNSET_MEMORY,
    "other numbers of rows": rows.ROWS,
    "other integers": integers.INTEGERS,
    "outside the example's range": ranges.RANGE,
    "outer strides": layouts.LAYOUTS,
    "circumstances of a call": calls.CALLS,
    "autotuning": tuning.TUNING,
}

CORRECT = {"twins": list(dict.fromkeys(fault.twin for faults in KINDS.values() for fault in faults)), **TRAPS}
