"""A case for each entry of the installed PyTorch's op database."""

from __future__ import annotations

import re

from optest.api.op_test import OpTest
from optest.api.opinfo import database


def _declare() -> None:
    for name, entry in database.entries().items():
        title = "Test_" + re.sub(r"\W", "_", name)
        attributes = {
            "__module__": __name__,
            "_whole_entry": True,
            "opinfo": name,
            "python_api": {"torch": entry.op},
            "grad_order": 1 + bool(entry.supports_gradgrad),
            "check_prim": True,
            "routes": ("jvp",),
        }
        globals()[title] = type(title, (OpTest,), attributes)


_declare()
