"""The part of a failure's script that calls `python_api` as the test's checks do."""

from __future__ import annotations

import inspect
import keyword
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optest import dtypes
from optest.backends.base import SEED
from optest.compat.paddle import binding
from optest.compat.paddle.forward import Forward
from optest.compat.paddle.functions import FunctionWriter
from optest.explain.project import root_of
from optest.explain.source import CannotWrite

_FROM_THE_TEST = """\
sys.modules["op_test"] = op_test
os.chdir(project / {folder!r})
sys.path.insert(0, os.getcwd())
test = importlib.import_module({module!r}).{cls}({method!r})
test.setUpClass()
op_test.base.seed({seed})
test.setUp()
paddle.disable_static()"""
_ITS_IMPORTS = ("import importlib", "import os", "import sys", "from optest.compat import paddle as op_test")


@dataclass(frozen=True)
class Source:
    """The call of one test, for these of its outputs."""

    test: Any
    tried: Forward
    names: Sequence[str]
    # Under which `setUp` leaves the function, if it does.
    attribute: str
    seed: int

    def __call__(self, taken: Collection[str]) -> tuple[list[str], list[str]]:
        api = self.tried.binding.api
        try:
            writer = FunctionWriter.of(api)
            called = writer.expression(api)
            if not writer.names.isdisjoint({*taken, "op", "results"}):
                raise CannotWrite
        except CannotWrite:
            writer = FunctionWriter.of(None)
            called = self._imported(writer)
        function = self._function(writer, f"({called})" if called.startswith("lambda") else called)
        return ["import paddle", *writer.imports], [*writer.definitions(), function]

    def _imported(self, writer: FunctionWriter) -> str:
        """Take the function from the test itself, if `setUp` is all that it takes to have it."""
        cls = type(self.test)
        module = sys.modules.get(cls.__module__)
        if not (self.attribute and getattr(module, cls.__name__, None) is cls and hasattr(module, "__file__")):
            raise CannotWrite
        file = Path(inspect.getfile(cls)).resolve()
        facts = {
            "folder": file.parent.relative_to(root_of(file)).as_posix(),
            "module": file.stem,
            "cls": cls.__name__,
            "seed": self.seed,
        }
        writer.imports += _ITS_IMPORTS
        writer.local.append(_FROM_THE_TEST.format(method=self.test._testMethodName, **facts))
        writer.names.add("test")
        return f"test.{self.attribute}"

    def _function(self, writer: FunctionWriter, called: str) -> str:
        bound = self.tried.binding
        used = {*writer.names, "np", "numpy", "paddle", "functools", "flatten", "results", "mirrored"}
        inputs = {
            name: name if name.isidentifier() and not keyword.iskeyword(name) and name not in used else f"input_{at}"
            for at, name in enumerate(bound.inputs.arrays)
        }
        lines = [f"paddle.seed({SEED})"] * self.tried.random
        for name, lengths in bound.inputs.lengths.items():
            lines.append(f"{inputs[name]}.get_tensor().set_recursive_sequence_lengths({writer.expression(lengths)})")
        call = f"{called}({', '.join(self._arguments(writer, inputs))})"
        if bound.reads_inputs_back:
            lines.append(call)
            results = [inputs[bound.updated[name]] for name in self.names]
        elif self.tried.error or (len(self.names) == self.tried.count == 1 and not bound.has_numbered_dtype):
            results = [call]
        else:
            lines.append(f"results = flatten({call})")
            results = [f"results[{self.tried.positions[name]}]" for name in self.names]
        if bound.has_numbered_dtype and not self.tried.error:
            kinds = [dtypes.name_of(self.tried.results[name]) for name in self.names]
            results = [f"paddle.cast({result}, {kind!r})" for result, kind in zip(results, kinds, strict=True)]
        return "\n    ".join([f"def op({', '.join(inputs.values())}):", *lines, f"return {', '.join(results)}"])

    def _arguments(self, writer: FunctionWriter, inputs: dict[str, str]) -> list[str]:
        bound = self.tried.binding
        slots = bound.by_slot({name: _Text(text) for name, text in inputs.items()})
        if bound.is_mirrored:
            writer.imports.append("from typing import Any")
            writer.local.append(inspect.getsource(binding.mirrored))
            slots["X"] = [_Text(f"mirrored({slots['X'][0]}, {bound.attrs.get('UPLO') == 'U'})")]
        if bound.trailing_axes:
            slot, axes = bound.unsqueezed
            slots[slot] = [_Text(f"paddle.unsqueeze({slots[slot][0]}, {axes})")]
        values = bound.arguments(slots)
        while bound.parameters and values and values[-1] is bound.parameters[len(values) - 1].default:
            values.pop()
        return [_argument(writer, value) for value in values]


class _Text(str):
    """Source that stands for a tensor."""


def _argument(writer: FunctionWriter, value: Any) -> str:
    if isinstance(value, _Text):
        return value
    if isinstance(value, list) and value and isinstance(value[0], _Text):
        return f"[{', '.join(value)}]"
    eager, static = (writer.expression(binding.dtype_for_mode(value, eager)) for eager in (True, False))
    return eager if eager == static else f"{eager} if paddle.in_dynamic_mode() else {static}"
