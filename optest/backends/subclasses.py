"""The class and the attributes of an example tensor, which its copies get too or which are refused."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from optest.errors import CaseError


def restorer(tensor: Any, framework: str) -> Callable[[Any], Any] | None:
    """A function that makes a plain copy of the tensor like it again, or None if it is plain."""
    cls, module = type(tensor), sys.modules[framework]
    if framework == "torch":
        if cls.__torch_dispatch__ is not module.Tensor.__torch_dispatch__:
            raise _refusal(cls)
        is_plain = cls in (module.Tensor, module.nn.Parameter)
        attributes = {name: x for name, x in vars(tensor).items() if not (is_plain and name.startswith("_"))}
        return partial(_as, module.Tensor if is_plain else cls, attributes) if attributes or not is_plain else None
    if framework == "numpy" and cls not in (np.ndarray, np.memmap):
        raise _refusal(cls)
    if framework == "paddle" and (cls.__module__.partition(".")[0] != "paddle" and cls is not module.Tensor):
        raise _refusal(cls)
    return None


def _as(cls: type, attributes: dict[str, Any], tensor: Any) -> Any:
    if not hasattr(tensor, "as_subclass"):
        # It is for a reference in another framework.
        return tensor
    tensor = tensor.as_subclass(cls)
    vars(tensor).update(attributes)
    return tensor


def _refusal(cls: type) -> CaseError:
    return CaseError(
        f"it is a {cls.__name__}, a subclass that copies would lose; pass the plain tensors that it is made of, and "
        "make it inside the function"
    )
