"""Make a `Case` of a problem and an answer, and run it."""

from __future__ import annotations

import copy
import pickle
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

from optest import backends, dtypes, engine
from optest.api import function
from optest.api.answers import files
from optest.api.answers.isolation import RemoteProgram, Worker
from optest.api.answers.task import DEFAULT_TIMEOUT, WEAK, Task, Verification, verification
from optest.backends import modules
from optest.errors import CaseError, Died, OptestError, UsageError, suggest
from optest.results.options import Observer, Options
from optest.results.records import NOT_JUDGED, Check, Record
from optest.samples import calls, probes
from optest.samples.case import Case, Origin
from optest.samples.template import leaves

# These ask for more than a model in this format promises, or need the code under test in the judge's process.
_NOT_ASKED = frozenset({"autocast", "checkpointed", "far_apart", "registration"})


def verify(
    problem: str | PathLike[str],
    answer: str | PathLike[str],
    *,
    order: int = 0,
    device: str = "cpu",
    dtype: Any = None,
    seed: int = 0,
    sizes: Mapping[str, Any] | None = None,
    any_size: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Judge the `ModelNew` of one file against the `Model` of another. docs/verify.md describes each argument.

    Raises an `OptestError` for a wrong call or a broken problem. Whatever the answer does, it gets a verdict.
    """
    task = Task(fspath(problem), fspath(answer), order, device, dtype, seed, dict(sizes or {}), any_size, timeout)
    require_names(task.sizes, [task.problem])
    return verification(judge(checked(task), Options()))


def checked(task: Task) -> Task:
    for path in (task.problem, task.answer):
        if not Path(path).is_file():
            raise UsageError(f"no such file: {path}")
    for name, value, most in (("order", task.order, 2), ("seed", task.seed, 2**63 - 2)):
        if type(value) is not int or not 0 <= value <= most:
            raise UsageError(f"{name} must be a whole number from 0 to {most}, not {value!r}")
    dtype = task.dtype and dtypes.canonical(task.dtype)
    if dtype and dtype not in (floats := ("float64", "float32", "float16", "bfloat16")):
        raise UsageError(f"a model cannot be cast to {dtype}; choose from {', '.join(floats)}")
    return replace(task, dtype=dtype, device=task.device.replace("gpu", "cuda"))


def require_names(sizes: Collection[str], problems: Collection[str]) -> None:
    """Each size must be at the top of some problem. One that cannot be read says so when it is imported."""
    names: set[str] = set()
    for path in problems if sizes else ():
        try:
            names |= files.settable(files.parsed(Path(path)))
        except (OSError, SyntaxError, ValueError):
            names |= set(sizes) if len(problems) == 1 else set()
    for name in set(sizes) - names:
        raise UsageError(f"no size is called {name!r} at the top of the problem; {suggest(name, names)}")


def judge(task: Task, options: Options, name: str = "") -> list[Record]:
    """The records of a pair, up to its first failure."""
    with ExitStack() as stack:
        worker = stack.enter_context(closing(Worker(task)))
        stack.enter_context(backends.load("torch", task.device).scope())
        stack.enter_context(redirect_stdout(sys.stderr))
        options = replace(options, seed=task.seed, device=task.device, observer=_Relay(options.observer, task))
        return list(_records(task, worker, options, name or task.op))


def _records(task: Task, worker: Worker, options: Options, name: str) -> Iterator[Record]:
    from optest.api.answers.problem import Problem  # It imports PyTorch, and the worker should start first.

    problem = Problem(task)
    model, notes = problem.model, [WEAK + problem.weakness] * bool(problem.weakness)
    state = {**modules.parameters(model), **modules.buffers(model)}
    values = {key: backends.given(tensor).array for key, tensor in state.items()}
    try:
        init_inputs = pickle.dumps(problem.init_inputs)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise CaseError(f"get_init_inputs() must return plain values, which another process can get: {error}") from None

    declared = partial(_case, task, model, problem.inputs, worker)

    def alone(status: str, message: str, symptom: str = "") -> Record:
        check = Check(name, task.op, "torch", declared().dtypes[0], "kernel", 0, False)
        record = Record(*check, "base", status, message, device=task.device, symptom=symptom, notes=notes)
        options.observer.record(record)
        return record

    try:
        matched = worker.build(init_inputs, values)
    except OptestError:
        raise
    except Exception as error:
        text = (
            str(error)
            if type(error).__name__ in ("Died", "Rejected")
            else f"importing and building the answer raised {type(error).__name__}: {error}"
        )
        yield alone("failed", text, "crash" if isinstance(error, Died) else "error")
        return
    # An answer can ignore a parameter of zeros or ones and be right, so those are varied in any case.
    fixed = [key for key in modules.parameters(model) if key not in matched and not calls.is_fresh(values[key], 1)]
    if fixed:
        reason = f"the answer has no parameter like {', '.join(fixed)}"
        notes.append(f"{NOT_JUDGED}{reason}, so only the first values were tried")
        if task.order:
            yield alone("unsupported", f"{reason}, whose gradient is to be judged")
            return
        modules.make_buffers(model, fixed)
    case = replace(declared(), name=name, notes=tuple(notes))
    cache = engine.Cache(case, options)
    try:
        for record in engine.run(case, options, cache=cache):
            yield record
            if record.status == "failed":
                return
    except CaseError as error:
        raise CaseError(
            f"the problem {task.problem} cannot be judged: {error}".replace("reference", "Model")
        ) from error
    finally:
        cache.clear()


def _case(task: Task, model: Any, inputs: list[Any], worker: Worker) -> Case:
    """The model stands for the answer too, whose parameters take the same values. It is never called as that."""
    for tensor in leaves(inputs):
        if task.order and getattr(tensor, "is_leaf", False) and tensor.is_floating_point():
            tensor.requires_grad_()
    stand_in = copy.copy(model)
    stand_in.forward = _is_elsewhere
    case, _ = function.declare(function.Call(stand_in, inputs, reference=model, order=task.order, name=task.op), {})
    return replace(
        case,
        elsewhere=partial(RemoteProgram, worker),
        only_probes=frozenset(probes.NAMES) - _NOT_ASKED,
        extra_probes=frozenset({"late_call"}),
        must_accept=True,
        one_size=not task.any_size,
        ends_at_failure=True,
        compares_buffers=bool(task.order),
        origin=Origin(Path(task.answer).resolve()),
    )


def _is_elsewhere(*_: Any) -> NoReturn:
    raise RuntimeError("the answer runs in a process of its own")


class _Relay(Observer):
    """Hands records on with the command that gives them again. The worker survives the answer's crashes by itself."""

    def __init__(self, outer: Observer, task: Task) -> None:
        self._outer, self._task = outer, task

    def record(self, record: Record) -> None:
        record.command = self._task.command if record.status == "failed" else ""
        self._outer.record(record)
