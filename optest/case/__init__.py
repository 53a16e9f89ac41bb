"""`OpTest`, the base class of cases, and the tests that it generates."""

from optest.case.base import OpTest
from optest.case.outcome import CheckFailed

__all__ = ["CheckFailed", "OpTest"]
