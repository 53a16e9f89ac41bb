"""Whether float32 products and convolutions may use TF32.

From PyTorch 2.9 each kind of op has an `fp32_precision`, which it inherits while that is "none". The getters show only
the value in effect, so writing back what was read would cut the inheritance for the rest of the process.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

Key = tuple[str, str]

_ROOT, _CUDA, _MKLDNN = ("generic", "all"), ("cuda", "all"), ("mkldnn", "all")
_CUDNN = (("cuda", "conv"), ("cuda", "rnn"))
# Each with the one that it inherits from, which comes before it.
_PARENTS = {
    _CUDA: _ROOT,
    _MKLDNN: _ROOT,
    **{(parent[0], op): parent for parent in (_CUDA, _MKLDNN) for op in ("matmul", "conv", "rnn")},
}
_INHERITS = hasattr(torch._C, "_get_fp32_precision_getter")
# How cuDNN's ops start out in newer releases: they inherit, and otherwise use TF32. No setter takes this value.
_DEFAULT = "default"


def _get(key: Key) -> str:
    return torch._C._get_fp32_precision_getter(*key)


def _put(key: Key, value: str) -> None:
    torch._C._set_fp32_precision_setter(*key, value)


def _own_values() -> dict[Key, str]:
    """What each has been set to, found by changing its parent for a moment."""
    own = {_ROOT: _get(_ROOT)}
    for key, parent in _PARENTS.items():
        seen = []
        for value in ("ieee", "tf32"):
            _put(parent, value)
            seen.append(_get(key))
        _put(parent, own[parent])
        own[key] = seen[0] if seen[0] == seen[1] else "none"
    with _set(dict.fromkeys((_ROOT, _CUDA), "none"), own):
        return own | {key: _DEFAULT for key in _CUDNN if own[key] == "none" != _get(key)}


@contextmanager
def _set(values: dict[Key, str], afterwards: dict[Key, str]) -> Iterator[None]:
    try:
        for key, value in values.items():
            _put(key, value)
        yield
    finally:
        for key in values:
            _put(key, afterwards[key])


def _older_switches(own: dict[Key, str]) -> tuple[str, bool]:
    """The getters from before 2.9 raise unless the newer switches agree with them, so those are made to agree."""
    matmul, cudnn = "highest", True
    for cuda, mkldnn in (("ieee", "ieee"), ("tf32", "tf32"), ("tf32", "bf16")):
        values = {("cuda", "matmul"): cuda, ("mkldnn", "matmul"): mkldnn}
        with _set(values if own else {}, own), suppress(RuntimeError):
            matmul = torch.get_float32_matmul_precision()
    values = {key: "tf32" for key in (_CUDA, *_CUDNN) if own.get(key, _DEFAULT) != _DEFAULT}
    with _set(values, own):
        try:
            cudnn = torch._C._get_cudnn_allow_tf32()
        except RuntimeError:
            cudnn = False
    return matmul, cudnn


@contextmanager
def _kept() -> Iterator[dict[Key, str]]:
    own = _own_values() if _INHERITS else {}
    matmul, cudnn = _older_switches(own)
    try:
        yield own
    finally:
        torch.set_float32_matmul_precision(matmul)
        now = _own_values() if _INHERITS else {}
        if _older_switches(now)[1] != cudnn:
            torch._C._set_cudnn_allow_tf32(cudnn)
        for key, value in own.items():
            if not value == now[key] == _DEFAULT:
                # Code under test that has set a default one leaves only its value in effect to be put back.
                inherited = next((own[each] for each in (_CUDA, _ROOT) if own[each] != "none"), "")
                _put(key, value if value != _DEFAULT else "none" if inherited else "tf32")


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Set the switches for TF32, and put them back. Left to itself, cuDNN uses it in convolutions."""
    with _kept() as own, ExitStack() as stack:
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        if _DEFAULT in own.values():
            # The older setter would end the default for good, and the older getter would raise without it.
            _put(_CUDA, "tf32" if allowed else "ieee")
            stack.enter_context(_answering(torch._C, "_get_cudnn_allow_tf32"))
            stack.enter_context(_answering(vars(type(torch.backends.cudnn))["allow_tf32"], "getter"))
        else:
            torch._C._set_cudnn_allow_tf32(allowed)
        for key in own:
            if not allowed and _get(key) not in ("none", "ieee"):
                _put(key, "ieee")
        yield


@contextmanager
def _answering(owner: Any, name: str) -> Iterator[None]:
    """Have a getter of cuDNN's older switch say what convolutions do, where it would raise."""
    original: Callable[[], bool] = getattr(owner, name)

    def getter() -> bool:
        try:
            return original()
        except RuntimeError:
            return _get(_CUDNN[0]) == "tf32"

    setattr(owner, name, getter)
    try:
        yield
    finally:
        setattr(owner, name, original)
