"""`OpTest`, the base class of cases, and the tests that it generates."""

from optest.api.op_test import OpTest
from optest.api.outcome import CheckFailed

__all__ = ["CheckFailed", "OpTest"]
