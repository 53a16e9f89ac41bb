"""The entries of `torch.testing._internal`, and all that optest knows of them beyond what they say."""

from __future__ import annotations

import copy
import difflib
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.lazy import lazy_import
from optest.backends.state import python_state_kept
from optest.errors import CaseError
from optest.results.records import Record
from optest.samples.probes import GROUPS

torch = lazy_import("torch")

# What they return depends on where the elements lie in memory, or they accept only some layouts.
BY_STRIDES = ("as_strided", "view", "resize_", "resize_as_", "_unsafe_view", "empty_permuted")
DISTRIBUTIONS = ("cauchy", "exponential", "geometric", "log_normal", "normal", "uniform")
# They write to an argument by design.
WRITING = (
    *("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update", "zero_", "resize_", "resize_as_"),
    *(f"nn.functional.{name}" for name in ("batch_norm", "instance_norm", "embedding", "embedding_bag")),
    *DISTRIBUTIONS,
)
# Their matrices have a structure or a condition that other values would lose.
STRUCTURED = (
    *("linalg.", "cholesky", "lu", "svd", "pca_lowrank", "qr", "geqrf", "ormqr", "pinverse", "triangular_solve"),
    *("logdet", "matrix_exp", "searchsorted", "bucketize", "histogram", "nn.functional.ctc_loss", "_segment_reduce"),
    *("nn.functional.max_unpool", "native_dropout_backward", "_softmax_backward_data"),
)
# They count equal values, so they jump at a tie and have no slope there.
COUNTING = ("mode",)
# They return their eigenvalues in any order.
UNORDERED = ("linalg.eig", "linalg.eigvals")
# Their numpy references have other defaults, which PyTorch's own tests pass around.
OTHER_DEFAULTS = ("std", "var", "fft.ihfft2", "fft.ihfftn")
# PyTorch's tests of what a check covers, by route and then by order.
_TESTS = {
    "kernel": (
        ("test_numpy_ref", "test_reference_numerics", "test_ref_"),
        ("test_fn_grad",),
        ("test_fn_gradgrad",),
    ),
    "composite": (("test_comprehensive", "test_quick"),) * 3,
    "jvp": ((), ("test_forward_mode_AD",), ("test_fn_fwgrad_bwgrad",)),
    "vmap": (("test_vmap_exhaustive",),) * 2,
    "compiled": (("test_comprehensive",),) * 2,
}
_OF_FORMS = {"out=": ("test_out",), "in place": ("test_inplace_grad",), "error inputs": ("test_errors",)}
_CLASSES = {"composite": "TestDecomp", "compiled": "TestInductorOpInfo"}


@cache
def entries() -> dict[str, Any]:
    try:
        with _as_found():
            database = import_module("torch.testing._internal.common_methods_invocations").op_db
    except ModuleNotFoundError as error:
        raise CaseError(f"PyTorch's op database needs {error.name}; install it with optest's extra [opinfo]") from None
    return {".".join(filter(None, (entry.name, entry.variant_test_name))): _own(entry) for entry in database}


def _own(entry: Any) -> Any:
    entry = copy.copy(entry)
    entry.op, entry.inplace_variant = _unseeded(entry.op), _unseeded(entry.inplace_variant)
    return entry


def _unseeded(op: Any) -> Any:
    """A random op sets a seed of its own, which neither a trace of it nor a function that is held to it would."""
    if not isinstance(op, FunctionType) or "wrapper_set_seed" not in op.__code__.co_names:
        return op
    names = {**op.__globals__, "wrapper_set_seed": lambda function, *args, **kwargs: function(*args, **kwargs)}
    return FunctionType(op.__code__, names, op.__name__, op.__defaults__, op.__closure__)


@contextmanager
def _as_found() -> Iterator[None]:
    """Importing the database seeds the generators, and forbids setting `torch.backends`' flags."""
    flag = "__allow_nonbracketed_mutation_flag"
    flags = import_module("torch").backends.disable_global_flags.__globals__
    before = flags.get(flag, True)
    with seeded(0):
        yield
    flags[flag] = before


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with python_state_kept(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield


def find(name: Any) -> Any:
    if not isinstance(name, str):
        raise CaseError(
            f'opinfo must be the name of an entry of PyTorch\'s op database, such as "softmax", not {name!r}'
        )
    if name not in entries():
        ends = [each for each in entries() if each.endswith(f".{name}") or each.startswith(f"{name}.")]
        near = list(dict.fromkeys([*ends, *difflib.get_close_matches(name, entries(), cutoff=0.5)]))[:3]
        nearest = f"; the nearest are {', '.join(map(repr, near))}" * bool(near)
        raise CaseError(f"opinfo names {name!r}, which is not in PyTorch's op database{nearest}")
    return entries()[name]


def dtype_names(found: Any) -> tuple[str, ...]:
    """Those that optest can check, in its own order."""
    names = {str(dtype).removeprefix("torch.") for dtype in found}
    return tuple(name for name in dtypes.ALL if name in names)


def differentiates(entry: Any, dtype: str) -> bool:
    return bool(entry.supports_autograd) and dtype in dtype_names(entry.supported_backward_dtypes("cpu"))


def expected_failures(entry: Any, check: Record) -> list[str]:
    """The tests of PyTorch's own that cover this record, and that it skips or expects to fail."""
    tests, found = _TESTS[check.route][min(check.order, len(_TESTS[check.route]) - 1)], []
    tests += _OF_FORMS.get(check.variant, ()) + ("test_noncontiguous_samples",) * (check.probe in GROUPS["layouts"])
    whole = {"kernel": ("TestCommon", "TestBwdGradients")[bool(check.order)], "jvp": "TestFwdGradients"}
    for mark in entry.decorators:
        if not hasattr(mark, "cls_name") or mark.cls_name not in (None, _CLASSES.get(check.route, mark.cls_name)):
            continue
        covers = mark.test_name.startswith(tests) if mark.test_name else mark.cls_name in (None, whole.get(check.route))
        covers &= "extremal" not in str(mark.test_name) or check.probe in GROUPS["extremes"]
        skips = any("skip" in repr(each).lower() or "expectedFailure" in repr(each) for each in mark.decorators)
        holds = mark.device_type in (None, "cpu") and (not mark.dtypes or check.dtype in dtype_names(mark.dtypes))
        if covers and skips and holds and mark.active_if:
            found.append(mark.test_name or mark.cls_name or "all of them")
    return list(dict.fromkeys(found))
