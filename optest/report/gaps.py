"""Ops that a backend can decompose and no case tests."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NAMESPACE = re.compile(r"^(\w+::|aten\.|prims\.|pd_op\.)")
_DERIVATIVE = re.compile(r"((_double|_triple)?_grad|_backward(_data)?)$")
# PyTorch's op database puts a module before a name, and a variant after it.
_MODULE = re.compile(r"^(nn\.functional|special|fft|linalg)\.")
# The few everyday ops that frameworks spell differently.
_SYNONYMS = {"mul": "multiply", "sub": "subtract", "div": "divide", "cat": "concat", "concatenate": "concat"}


def untested(decomposable: Iterable[str], tested: Iterable[str]) -> tuple[str, ...]:
    """The decomposable ops, each under one name, that match none of the tested ones."""
    names = {_identity(name): _stem(name) for name in sorted(decomposable, reverse=True)}
    known = {_identity(spelling) for name in tested for spelling in _spellings(name)}
    return tuple(sorted(stem for identity, stem in names.items() if identity not in known))


def _spellings(name: str) -> tuple[str, ...]:
    bare = _MODULE.sub("", name).partition(".")[0]
    return name, bare, f"linalg_{bare}" if name.startswith("linalg.") else bare


def _stem(name: str) -> str:
    """`aten::_softmax_backward_data.default`, `softmax_grad` and the in-place `softmax_` all belong to `softmax`."""
    bare, namespaced = _NAMESPACE.subn("", name)
    if namespaced:
        bare = bare.partition(".")[0]
    return _DERIVATIVE.sub("", bare.strip("_")) or name


def _identity(name: str) -> str:
    word = _stem(name).lower().replace("_", "")
    return _SYNONYMS.get(word, word)
