"""All the correct kernels by kind: each fault's twin once, and the traps."""

from benchmarks.detection.faults import KINDS
from benchmarks.detection.traps import TRAPS

_TRAPPED = {kernel.title for kernels in TRAPS.values() for kernel in kernels}
_TWINS = {fault.twin.title: fault.twin for faults in KINDS.values() for fault in faults}
_OTHERS = [kernel for title, kernel in _TWINS.items() if title not in _TRAPPED]

CORRECT = {
    "twins in double precision": [kernel for kernel in _OTHERS if kernel.dtype in ("float64", "complex128")],
    "twins in lower precision": [kernel for kernel in _OTHERS if kernel.dtype not in ("float64", "complex128")],
    **TRAPS,
}
