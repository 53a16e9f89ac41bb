"""What the flags of a call ask for, and which of them optest cannot honour."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optest.backends.paddle_backend import naming
from optest.errors import CaseError

_NOT_HONOURED = {
    "check_cinn": "optest does not compile with CINN",
    "check_pir_onednn": "optest does not run oneDNN kernels",
    "check_auto_parallel": "optest does not check auto-parallel, and starts no launcher",
    "check_prim": "optest does not run the old IR; the composite rules of the current one were checked instead",
    "check_symbol_infer": "optest does not check symbolic shape inference",
}
_HONOURED = ("check_dygraph", "check_pir", "check_prim_pir", "only_check_prim")
# These tune Paddle's own finite differences and its in-place pass, neither of which runs here.
_WITHOUT_MEANING = ("numeric_grad_delta", "numeric_place", "in_place", "inplace_atol", "equal_nan")


@dataclass(frozen=True)
class Flags:
    given: Mapping[str, Any]
    prim_op_type: str | None = None
    onednn: bool = False

    @staticmethod
    def of(test: Any, given: Mapping[str, Any]) -> Flags:
        known = (*_NOT_HONOURED, *_HONOURED, *_WITHOUT_MEANING)
        for name in given:
            # Later releases may add flags, and those are recorded. A near miss would silently turn a check off.
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.9)
            if name not in known and (close or not name.startswith("check_")):
                raise CaseError(f"unknown argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        attrs = getattr(test, "attrs", None) or {}
        onednn = any(attrs.get(name) for name in ("use_mkldnn", "use_onednn"))
        flags = Flags(given, getattr(test, "prim_op_type", None), onednn)
        if flags.composite and flags.prim_op_type not in ("prim", "comp", None):
            raise CaseError(f"prim_op_type must be 'prim' or 'comp', not {flags.prim_op_type!r}")
        return flags

    @property
    def composite(self) -> bool:
        return bool(self.given.get("check_prim") or self.given.get("check_prim_pir"))

    @property
    def routes(self) -> tuple[str, ...]:
        if not self.composite:
            return ("kernel",)
        return ("composite",) if self.given.get("only_check_prim") else ("kernel", "composite")

    @property
    def vouches_for_api(self) -> bool:
        """Otherwise the test is about the legacy operator alone, which `python_api` may be unable to express."""
        return bool(self.given.get("check_dygraph", True) or self.given.get("check_pir"))

    def variants(self, route: str, order: int, usual: tuple[str, ...], static: bool = True) -> tuple[str, ...]:
        """A program with unknown sizes is static already, and so is asked for without `static`."""
        if route == "kernel":
            return (*usual, naming.PROGRAM) if static and self.given.get("check_pir") and order < 2 else usual
        return tuple(variant for variant in usual if variant != naming.FORWARD or self.prim_op_type != "prim")

    def not_honoured(self) -> Iterator[tuple[str, str]]:
        for name, value in self.given.items():
            if value and name not in (*_HONOURED, *_WITHOUT_MEANING):
                yield name, f"{name} was not honoured: {_NOT_HONOURED.get(name, 'optest does not know this flag')}"
        if self.onednn:
            yield "use_onednn", f"use_mkldnn or use_onednn was not honoured: {_NOT_HONOURED['check_pir_onednn']}"
