"""What a script needs and cannot hold as source: large arrays, modules and closures, in a file beside it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from optest import dtypes
from optest.backends.base import FarApart, Unaligned, copy_with_strides
from optest.explain.literals import array_source
from optest.explain.source import CannotWrite

_MOST_WRITTEN, _MOST_BYTES = 10_000, 2**30
_NO_FOLDER = "its tensors need a file, which only a run with reports writes"
_TOO_LARGE = "no input of less than 1 GiB fails"
_LOAD = "data = pickle.loads(Path(__file__).with_name({name!r}).read_bytes())"
IMPORTS = ("import pickle", "from pathlib import Path")


class Data:
    """Gives source for each thing that it is to hold."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._items: list[Any] = []

    def __bool__(self) -> bool:
        return bool(self._items)

    def require_room(self, forms: Iterable[tuple[str, tuple[int, ...]]]) -> None:
        """Asked with the arrays' dtypes and shapes, so that none is fetched from its device in vain."""
        sizes = [(math.prod(shape), dtypes.to_numpy(dtype).itemsize) for dtype, shape in forms]
        if self._folder is None and any(count > _MOST_WRITTEN for count, _ in sizes):
            raise CannotWrite(_NO_FOLDER)
        if sum(count * each for count, each in sizes) > _MOST_BYTES:
            raise CannotWrite(_TOO_LARGE)

    def of(self, value: Any) -> str:
        self._items.append(value)
        return f"data[{len(self._items) - 1}]"

    def array(self, array: np.ndarray) -> str:
        if array.size <= _MOST_WRITTEN:
            return array_source(array)
        if isinstance(array, Unaligned | FarApart):
            return f"{self.of(np.array(array))}.view({type(array).__name__})"
        if array.flags.c_contiguous:
            return self.of(array)
        memory = np.asarray(copy_with_strides(array).base).view(dtypes.to_numpy(dtypes.name_of(array)))
        return f"np.lib.stride_tricks.as_strided({self.of(memory)}, {array.shape}, {array.strides})"

    def save(self, namespace: Mapping[str, Any]) -> tuple[str, str]:
        """The file's name, and source that reads it. What the test's own file defines is stored, and not imported."""
        if (folder := self._folder) is None:
            raise CannotWrite(_NO_FOLDER)
        home = sys.modules.get(namespace.get("__name__", ""))
        try:
            if home:
                cloudpickle.register_pickle_by_value(home)
            content = cloudpickle.dumps(self._items)
        except Exception as error:
            raise CannotWrite(f"its function can be neither written out, imported nor pickled ({error})") from None
        finally:
            if home:
                cloudpickle.unregister_pickle_by_value(home)
        if len(content) > _MOST_BYTES:
            raise CannotWrite(_TOO_LARGE)
        name = f"data_{sha256(content).hexdigest()[:10]}.pkl"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        except OSError as error:
            raise CannotWrite(f"{folder / name} cannot be written: {error.strerror}") from None
        return name, _LOAD.format(name=name)
