"""The class that Paddle's test files subclass. Its methods and their parameters have Paddle's names."""

from __future__ import annotations

import random
import unittest
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np

from optest.api import outcome, runner
from optest.backends.paddle_backend import tensors
from optest.backends.paddle_backend.loading import paddle
from optest.backends.state import python_state_kept
from optest.compat.paddle import helpers, operands
from optest.compat.paddle.activity import Activity
from optest.compat.paddle.calls import CustomizedCall, GradientCall, OutputCall
from optest.compat.paddle.flags import Flags
from optest.compat.paddle.session import Session, case_name, is_selected
from optest.errors import CaseError, Unsupported
from optest.results.records import Record

__unittest = __tracebackhide__ = True

Call = OutputCall | CustomizedCall | GradientCall

_NOTHING_RAN = "nothing ran: the test made no check and no assertion"
# The parameters that may follow those which are spelled out below, in Paddle's order.
_OUTPUT_FLAGS = ("equal_nan", "check_dygraph", "check_prim", "check_prim_pir")
_GRADIENT_FLAGS = ("check_dygraph", "check_prim", "check_prim_pir", "only_check_prim")


def seed(offset: int) -> None:
    """Paddle's seeds, moved by `--seed`."""
    np.random.seed((123 + offset) % 2**32)
    random.seed(124 + offset)


class OpTest(unittest.TestCase):
    """A test sets `op_type`, `python_api`, `inputs`, `attrs` and `outputs` in `setUp`, and then calls the checks."""

    optest_case = True
    dtype: Any = None
    outputs: Any = {}
    check_prim = check_prim_pir = check_pir_onednn = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.__activity = Activity()
        self.__records: list[Record] | None = None
        self.__raised: tuple[Exception, Call] | None = None
        self.__apis: dict[str, Any] = {}

    @classmethod
    def setUpClass(cls) -> None:
        seed(runner.for_cases().options.seed)

    def run(self, result: Any = None) -> Any:
        """Each test starts from the seed, so that it has the same inputs alone, in a class and on any worker."""
        name = self._testMethodName
        method = getattr(self, name)

        @wraps(method)
        def concluding() -> None:
            self.__apis = {name: getattr(self, name, None) for name in ("python_api", "public_python_api")}
            try:
                with self.__activity.watching(method):
                    method()
            except Exception as error:
                if self.__raised and self.__raised[0] is error:
                    self.__judge(self.__raised[1])
                raise
            self.__conclude()

        with ExitStack() as stack:
            stack.enter_context(python_state_kept())
            seed(runner.for_cases().options.seed)
            setattr(self, name, concluding)
            stack.callback(setattr, self, name, method)
            return super().run(result)

    def __conclude(self) -> None:
        if self.__raised and not self.__records:
            return
        if self.__records is not None:
            outcome.conclude(self.__records)
        elif not self.__activity.seen:
            op, options, dtype = getattr(self, "op_type", None), runner.for_cases().options, operands.dtype_of(self)
            if isinstance(op, str) and is_selected(dtype):
                check = case_name(self), op, "paddle", dtype, "kernel", int("grad" in self._testMethodName), False
                options.observer.record(Record(*check, "base", "skipped", _NOTHING_RAN, device=options.device))
            raise unittest.SkipTest(_NOTHING_RAN)

    def __session(self, place: Any, order: int, flags: dict[str, Any]) -> Session:
        self.__activity.notice()
        with self.__naming():
            return Session(self, Flags.of(self, flags), _device_of(place), order, self.__apis)

    @contextmanager
    def __naming(self) -> Iterator[None]:
        try:
            yield
        except CaseError as error:
            raise CaseError(f"{type(self).__name__}: {error}") from error.__cause__

    def __check(self, call: Call) -> None:
        self.__records = self.__records or []
        if not is_selected(call.session.dtype):
            return
        with self.__naming():
            error = call.session.error()
        if error:
            # Some tests expect the error, so it is a failure only once it has left the test method.
            self.__raised = error, call
            raise error
        self.__judge(call)

    def __judge(self, call: Call) -> None:
        with self.__naming():
            records = call.session.each_route(call)
        self.__records = [*(self.__records or ()), *records]
        outcome.raise_failures(records)

    def check_output(self, *arguments: Any, **keywords: Any) -> None:
        for place in self._get_places():
            self.check_output_with_place(place, *arguments, **keywords)

    def check_output_with_place(
        self,
        place: Any,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Collection[str] | None = None,
        *more: Any,
        **flags: Any,
    ) -> None:
        session = self.__session(place, 0, _named(more, _OUTPUT_FLAGS) | flags)
        session.no_check_set = _several(no_check_set)
        self.__check(OutputCall(session, atol, rtol))

    def check_output_customized(
        self, checker: Callable[..., object], custom_place: Any = None, check_pir: bool = False
    ) -> None:
        for place in [*self._get_places(), *[custom_place] * bool(custom_place)]:
            self.check_output_with_place_customized(checker, place, check_pir)

    def check_output_with_place_customized(
        self, checker: Callable[..., object], place: Any, check_pir: bool = False
    ) -> None:
        self.__check(CustomizedCall(self.__session(place, 0, {"check_pir": check_pir}), checker))

    def check_grad(self, *arguments: Any, **keywords: Any) -> None:
        for place in self._get_places():
            self.check_grad_with_place(place, *arguments, **keywords)

    def check_grad_with_place(
        self,
        place: Any,
        inputs_to_check: Iterable[str],
        output_names: str | Iterable[str],
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float | None = None,
        in_place: bool = False,
        max_relative_error: float | None = None,
        user_defined_grads: Any = None,
        user_defined_grad_outputs: Any = None,
        *more: Any,
        atol: float | None = None,
        **flags: Any,
    ) -> None:
        session = self.__session(place, 1, _named(more, _GRADIENT_FLAGS) | flags)
        names = _several(inputs_to_check), _several(output_names), _several(no_grad_set)
        arrays = _several(user_defined_grads), _several(user_defined_grad_outputs)
        self.__check(GradientCall(session, *names, *arrays, max_relative_error))

    def calc_output(self, place: Any) -> list[np.ndarray]:
        """The outputs of `python_api`, for a test that judges them itself."""
        session = self.__session(place, 0, {})
        try:
            tried = session.try_out("kernel")
        except Unsupported as refusal:
            raise unittest.SkipTest(f"unsupported: {refusal}") from None
        if tried.error:
            raise tried.error
        return [tensors.encode(result) for result in tried.results.values()]

    def _get_places(self) -> list[Any]:
        """The device of the run. Half precision is tried there too, and is `unsupported` where it has no kernel."""
        return [paddle.CPUPlace()] if getattr(self, "_cpu_only", False) else helpers.get_places()

    def is_bfloat16_op(self) -> bool:
        return self.__has_dtype(np.uint16, "bfloat16")

    def is_float16_op(self) -> bool:
        return self.__has_dtype(np.float16, "float16")

    def __has_dtype(self, dtype: type, name: str) -> bool:
        own = (self.dtype, getattr(self, "output_dtype", None))
        return any(each == dtype or (isinstance(each, str) and each == name) for each in own)

    def is_mkldnn_op(self) -> bool:
        return Flags.of(self, {}).onednn

    is_onednn_op = is_mkldnn_op

    def _check_grad_helper(self) -> None:
        """Settle `dtype` from the inputs."""
        name = operands.dtype_of(self)
        self.dtype = np.dtype("uint16" if name == "bfloat16" else name)

    @staticmethod
    def np_dtype_to_base_dtype(input: Any) -> Any:
        return input

    np_dtype_to_fluid_dtype = np_value_to_base_value = np_dtype_to_base_dtype


def _named(values: tuple[Any, ...], names: tuple[str, ...]) -> dict[str, Any]:
    if len(values) > len(names):
        raise CaseError(f"give the flags after {names[-1]} by keyword")
    return dict(zip(names, values, strict=False))


def _several(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | np.ndarray | np.generic) else list(value)


def _device_of(place: Any) -> str:
    if isinstance(place, str):
        return place
    # Every kind of place prints as Place(cpu), Place(gpu:0) and so on.
    text = str(place)
    if not (text.startswith("Place(") and text.endswith(")")):
        raise CaseError(f"place must be one of Paddle's, such as paddle.CPUPlace(), not {place!r:.80}")
    return text[len("Place(") : -1]
