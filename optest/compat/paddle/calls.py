"""What `check_output` and `check_grad` check on one route."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optest import dtypes
from optest.api import runner
from optest.backends.paddle_backend import tensors
from optest.compat.paddle import operands, stored
from optest.compat.paddle.forward import Forward
from optest.compat.paddle.session import Session
from optest.errors import CaseError, Unsupported, suggest
from optest.judge import Verdict


@dataclass(frozen=True)
class OutputCall:
    session: Session
    atol: float | None
    rtol: float | None

    def __call__(self, route: str) -> None:
        session = self.session
        extra = runner.for_cases().options.paddle_extra
        if route == "composite" and session.flags.prim_op_type == "prim" and not extra:
            raise Unsupported("prim_op_type is 'prim', so only the gradient is decomposed")
        tried = session.try_out(route)
        outputs = tried.binding.outputs
        if not outputs.arrays:
            raise CaseError("outputs is empty; store the expected arrays in setUp, as in self.outputs = {'Out': out}")
        wanted = [
            name
            for slot, names in outputs.slots.items()
            for name in names
            if slot not in session.no_check_set and name not in session.no_check_set
        ]
        names = [name for name in wanted if name in tried.results]
        # Where `python_out_sig` names a list's members and not the list, Paddle compares none of them with the stored.
        if outputs.slots.keys().isdisjoint(tried.binding.order.outputs) and (
            reason := tried.departure(session.no_check_set)
        ):
            raise Unsupported(f"python_out_sig names no slot of outputs, and python_api {reason}")
        if not names:
            raise Unsupported(f"python_api returns none of the outputs to check, only {', '.join(tried.results)}")
        misshapen = any(tried.results[name].shape != outputs.arrays[name].shape for name in names)
        prepared = session.prepare(route, tried, names, as_stored=misshapen)
        if absent := [name for name in wanted if name not in names]:
            note = f"not returned by python_api, and so not checked: {', '.join(absent)}"
            prepared = replace(prepared, notes=[*prepared.notes, note])
        arrays = [outputs.arrays[name] for name in names]
        referee = stored.StoredOutputs(arrays, not prepared.truth.missing, self.atol, self.rtol)
        session.run(prepared, referee=referee)
        if extra:
            session.run_with_unknown_sizes(prepared, [0], referee=referee)


@dataclass(frozen=True)
class CustomizedCall:
    session: Session
    checker: Callable[[list[np.ndarray]], object]

    def __call__(self, route: str) -> None:
        tried = self.session.try_out(route)
        names = [name for name in tried.results if name in tried.binding.outputs.arrays] or list(tried.results)
        kinds = [tried.results[name].dtype for name in names]

        def check(results: Sequence[np.ndarray]) -> None:
            arrays = (tensors.encode(result.astype(kind)) for result, kind in zip(results, kinds, strict=True))
            # Checkers expect the shortest output first.
            self.checker(sorted(arrays, key=lambda array: array.shape[:1]))

        referee, dropped = stored.by_checker(check), tried.binding.dropped_attributes
        if dropped and not tried.error and referee([tried.results[name] for name in names]).failed:
            raise Unsupported(f"python_api takes no {', '.join(dropped)}, and the checker rejects its outputs without")
        # No script can stand for the checker.
        prepared = replace(self.session.prepare(route, tried, names), has_script=bool(tried.error))
        self.session.run(prepared, referee=referee, out_dtypes=tuple(kind.name for kind in kinds))


@dataclass(frozen=True)
class GradientCall:
    session: Session
    inputs_to_check: Sequence[str]
    output_names: Sequence[str]
    no_grad_set: Collection[str]
    gradients: Sequence[Any]
    cotangents: Sequence[Any]
    max_relative_error: float | None

    def __call__(self, route: str) -> None:
        session = self.session
        tried = session.try_out(route)
        inputs = tried.binding.inputs
        asked = [name for given in self.inputs_to_check for name in inputs.named(given, "inputs_to_check")]
        barred = {name for given in self.no_grad_set for name in inputs.slots.get(given, [given])}
        if not asked or barred.issuperset(asked):
            raise CaseError("inputs_to_check names no input that is not also in no_grad_set")
        # The checks give gradients in the order of the inputs.
        wrt = [n for n, array in inputs.arrays.items() if n in asked and n not in barred and dtypes.is_floating(array)]
        names = self._outputs(tried)
        if not wrt or not names:
            raise Unsupported(f"there is no floating {'output' if wrt else 'input'} to differentiate")
        prepared = session.prepare(route, tried, names, wrt)
        missing = prepared.truth.missing

        if self.gradients:
            if len(self.gradients) < len(asked):
                raise CaseError(f"user_defined_grads has {len(self.gradients)} arrays for {len(asked)} inputs to check")
            arrays = [operands.as_array(self.gradients[asked.index(name)], "user_defined_grads") for name in wrt]
            # Only an exact and repeatable forward can show whether they are its derivative.
            comparable = prepared.truth.exact and not tried.random
            referee = stored.StoredGradients(arrays, comparable, self.max_relative_error)
            # They hold for the test's inputs alone, and need not be what a slope would give at others.
            fitting = all(array.shape == inputs.arrays[name].shape for array, name in zip(arrays, wrt, strict=True))
            given = replace(prepared, shrinks=False, has_script=fitting)
            session.run(given, referee=referee, cotangents=self._cotangents(tried, names))
            if referee.by_convention or not comparable:
                return
        if missing:
            reason = f"there is no numeric derivative to judge by, as {missing}"
            if not tried.error:
                raise Unsupported(reason)
            # This reports the error. A static program may run even so.
            session.run(prepared, referee=lambda *_: Verdict("unsupported", reason))
            return
        if self.cotangents and not self.gradients:
            session.run(prepared, cotangents=self._cotangents(tried, names))
        session.run(prepared)
        if runner.for_cases().options.paddle_extra:
            session.run(prepared, order=2)
            session.run_with_unknown_sizes(prepared, [1, 2])

    def _outputs(self, tried: Forward) -> list[str]:
        slots, names = tried.binding.outputs.slots, []
        for given in self.output_names:
            if given not in (known := {*tried.results, *slots, *tried.binding.outputs.arrays}):
                raise CaseError(f"output_names has {given!r}; {suggest(given, known)}")
            found = [name for name in slots.get(given, [given]) if name in tried.results]
            if not found:
                raise Unsupported(f"python_api does not return {given}")
            names += [name for name in found if dtypes.is_floating(tried.results[name])]
        return list(dict.fromkeys(names))

    def _cotangents(self, tried: Forward, names: Sequence[str]) -> tuple[np.ndarray, ...]:
        """The test's own, or those of its loss: the mean of each output, averaged over the outputs."""
        results = [tried.results[name] for name in names]
        if not self.cotangents:
            arrays = [np.full(result.shape, 1 / max(1, result.size * len(results))) for result in results]
        else:
            arrays = [operands.as_array(given, "user_defined_grad_outputs") for given in self.cotangents]
            if [array.size for array in arrays[: len(results)]] != [result.size for result in results]:
                raise CaseError(
                    f"user_defined_grad_outputs has shapes {[array.shape for array in arrays]}, "
                    f"but the outputs have {[result.shape for result in results]}"
                )
        return tuple(
            dtypes.round_to(array if result.dtype.kind == "c" else array.real, result.dtype.name).reshape(result.shape)
            for array, result in zip(arrays, results, strict=False)
        )
