"""The answer's own process. It builds `ModelNew`, and runs it on whatever the judge sends."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from optest import backends
from optest.api.answers import files, problem, wire
from optest.api.answers.tampering import Originals
from optest.api.answers.task import Task
from optest.backends import Program, Request, matching, modules, triton, tuning
from optest.backends.conditions import imposed
from optest.backends.effort import lines_run
from optest.engine.form import same_bits
from optest.errors import Unsupported
from optest.explain.raised import raised
from optest.samples.case import is_numeric
from optest.samples.template import Template, leaves

# Results of up to so many bytes are kept, to see that the next call leaves them alone.
_MOST_KEPT = 2**24


class Rejected(Exception):
    """What is wrong with the answer is no exception of its own."""


class Answer:
    def __init__(self, task: Task) -> None:
        self._task, self._backend = task, backends.load("torch", task.device)
        self._originals = Originals()
        self._programs: dict[Any, Program] = {}
        self._earlier: Sequence[Sequence[np.ndarray]] = ((), ())

    def build(self, init_inputs: bytes, theirs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Given the problem's parameters and buffers, return which of the answer's stands for each."""
        task = self._task
        problem.seed_all(task.seed)
        module = files.load(Path(task.answer).resolve(), "answer", task.sizes)
        if absent := files.missing(module, ["ModelNew"]):
            raise Rejected(f"the answer {absent}")
        arguments = pickle.loads(init_inputs)
        problem.seed_all(task.seed)
        self._model = problem.moved(module.ModelNew(*arguments), task)
        self._require_originals()
        is_module = isinstance(self._model, torch.nn.Module)
        self._own = (
            {**modules.parameters(self._model.requires_grad_(False)), **modules.buffers(self._model)}
            if is_module
            else {}
        )
        self._matches = matching.match(theirs, {name: backends.given(x).array for name, x in self._own.items()})
        return {name: match.name for name, match in self._matches.items()}

    def _require_originals(self) -> None:
        if name := self._originals.replaced():
            raise Rejected(f"the answer replaces {name}")

    def run(self, call: wire.Call) -> wire.Reply:
        arrays, reply = wire.unpacked(call.arrays), wire.Reply()
        if (key := (call.transform, call.arity, call.written, *call.state)) not in self._programs:
            order, wrt, outputs, *_ = call.transform
            function = call.transform.arranged(partial(self._forward, call._replace(arrays=())), call.arity)
            request = Request(
                self._task.op, function, call.transform.arity(call.arity), wrt, outputs, order, path=call.transform.path
            )
            self._programs[key] = self._backend.build(request, arrays)
        program = self._programs[key]
        with self._backend.scope(), triton.tf32(False), imposed(call.conditions) as watch:
            try:
                if call.counts_lines:
                    return wire.Reply(lines=lines_run(partial(program.run, arrays)))
                outcome = program.run(arrays, call.audit)
                # Copied at once, so that work which goes on after the call does not count.
                reply.results, reply.arguments = [x.copy() for x in outcome.results], outcome.arguments
                self._require_earlier_kept(outcome.results, reply.results)
            except Exception as error:
                reply.error = described(error)
        self._require_originals()
        reply.buffers = [wire.Inspected(buffer, watch.memory) for buffer in watch.memory.buffers]
        reply.unguarded, reply.launches, reply.compiled = watch.memory.unguarded, watch.launches, program.compiled
        return reply

    def _require_earlier_kept(self, results: Sequence[np.ndarray], copies: Sequence[np.ndarray]) -> None:
        earlier, self._earlier = (
            self._earlier,
            (results, copies) if sum(x.nbytes for x in copies) <= _MOST_KEPT else ((), ()),
        )
        if not same_bits(*earlier):
            raise Rejected(
                "the result of an earlier call changed afterwards: the answer reuses its memory, or went on working"
            )

    def _forward(self, call: wire.Call, *tensors: torch.Tensor) -> Sequence[Any]:
        """The model's own tensors get their values in place, as from an optimizer, so that its views of them follow."""
        given = {name: tensors[at] for name, at in call.state.items() if name in self._matches}
        with ExitStack() as stack:
            for name, tensor in given.items():
                own = self._own[(match := self._matches[name]).name]
                with torch.no_grad():
                    own.copy_(match.mine(tensor))
                if tensor.requires_grad:
                    stack.enter_context(
                        modules.substituted(self._model, own, match.mine(tensor).to(own.dtype).contiguous())
                    )
            result = self._model(*Template(call.args, {}).fill(tensors)[0])
        outputs = [leaf for leaf in leaves(result) if is_numeric(leaf)]
        if odd := [
            type(x).__name__
            for x in outputs
            if hasattr(x, "shape") and type(x) not in (torch.Tensor, torch.nn.Parameter)
        ]:
            raise Rejected(f"the answer returns a {odd[0]}, and not a plain tensor whose values are there")
        state = {
            at: self._matches[name].theirs(self._own[self._matches[name].name])
            for name, at in call.state.items()
            if name in given
        }
        return (*outputs, *(state.get(at, tensors[at]).clone() for at in call.written))


def described(error: BaseException) -> tuple[str, str]:
    name = "Unsupported" if isinstance(error, Unsupported) else type(error).__name__
    return name, raised(error).message.removeprefix(f"raised {type(error).__name__}: ")


def _end_with_the_judge(judge: int) -> None:
    """A judge that is killed cannot end an answer that hangs."""
    while os.getppid() == judge:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(descriptor: int) -> None:
    faulthandler.enable()
    threading.Thread(target=_end_with_the_judge, args=[os.getppid()], daemon=True).start()
    connection = Connection(descriptor)
    receive, send = connection.recv, connection.send
    answer = Answer(receive())
    send("started")
    step: Callable[..., Any] = answer.build
    with tuning.tuners_kept():
        while True:
            try:
                arguments = receive()
            except EOFError:
                return
            try:
                reply = step(*arguments)
            except Exception as error:
                reply = wire.Reply(error=described(error))
            send(reply)
            step = answer.run
