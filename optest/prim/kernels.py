"""Run kernels, at once or as nodes of a trace. What a user's kernel returns is passed on as it is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from optest.prim.definition import Definition
from optest.prim.errors import OpError, RuleError, TraceError
from optest.prim.kinds import FLOAT32, FLOATING, HALVES, DType
from optest.prim.primitives.layout import unbroadcast
from optest.prim.program import bound, schedule
from optest.prim.rules import Rule, forward_results, gradient_results, holds_arrays, leaves, mapped, refilled
from optest.prim.scope import MODE, RECORDING, Mode, Recording, setting
from optest.prim.sizes import Size, is_known
from optest.prim.tensor import Node, Primitive, Tensor


class WrongGuess(Exception):
    """A kernel's result does not have the sizes that its example suggested."""

    def __init__(self, op: Definition) -> None:
        self.op = op


def recording() -> Recording:
    current = RECORDING.get()
    if current is None:
        raise TraceError("a traced tensor was used after its trace had ended")
    return current


def half_of(arrays: Sequence[Any]) -> DType | None:
    """The half-precision dtype that results are rounded to: that of the floating inputs, if they agree on one."""
    floating = {x.dtype for x in arrays if x.dtype in FLOATING}
    return floating.pop() if len(floating) == 1 and floating <= HALVES else None


def widened(x: Any) -> Any:
    return x.astype(FLOAT32) if x.dtype in HALVES else x


def rounded(results: Any, half: DType | None) -> Any:
    return results if half is None else mapped(lambda x: x.astype(half) if x.dtype == FLOAT32 else x, results)


def _array(rule: Rule, value: Any) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        raise RuleError(f"{rule.title} must return numpy arrays, but returned {value!r:.80}")
    return array


def run_kernel(op: Definition, given: dict[str, Any]) -> Any:
    """Call a forward kernel on arrays, with no trace."""
    rule, half = op.rules["kernel"], None
    if op.builtin:
        inputs = {name: value for name, value in given.items() if holds_arrays(value)}
        arrays = leaves(inputs)
        if op.widens and any(getattr(x, "dtype", None) in HALVES for x in arrays):
            given, half = {**given, **mapped(widened, inputs)}, half_of(arrays)
    with np.errstate(all="ignore"):
        if "check" in op.rules:
            op.rules["check"].call(op.rules["check"].select(given))
        returned = forward_results(rule, rule.call(rule.select(given)))
        return rounded(mapped(lambda value: _array(rule, value), returned), half)


def _caller(op: Definition, rule: Rule, inputs: Mapping[str, Any]) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
    """A function that calls the rule with flat arrays in the places of these inputs."""
    names, structure = list(inputs), mapped(lambda _: 0, dict(inputs))
    flat = all(isinstance(value, Tensor) for value in inputs.values())

    def call(arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
        arrays = [np.asarray(array) for array in arrays]
        if not op.builtin:
            # Constants are shared between runs, and a user's kernel may write to what it is given.
            arrays = [array if array.flags.writeable else array.copy() for array in arrays]
        attrs.update(zip(names, arrays, strict=False) if flat else refilled(structure, arrays))
        return rule.call(attrs)

    return call


def _split(rule: Rule, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    chosen = rule.select({**attrs, **inputs})
    return {name: chosen[name] for name in chosen if name in inputs}, {
        name: chosen[name] for name in chosen if name not in inputs
    }


def _examples(tensors: Sequence[Tensor]) -> list[Any]:
    """Compute what these tensors hold for the trace's example inputs."""
    values = recording().examples

    def value(x: Tensor) -> Any:
        if x.root.value is None and x.root.number not in values:
            raise TraceError(f"{x} belongs to another trace; pass it in as an argument")
        return values.get(x.root.number, x.root.value)

    for node in schedule(tensors, known=values):
        assert node.primitive is not None
        results = _run_aside(node, [value(x) for x in node.operands + node.sources])
        for result, array in zip(node.results, results if node.primitive.op else [results], strict=True):
            values[result.number] = array
    return [value(x) for x in tensors]


def _run_aside(node: Node, arrays: Sequence[Any]) -> Any:
    if node.primitive is not None and node.primitive.op is not None and not node.primitive.op.builtin:
        arrays = [np.array(array) for array in arrays]
    with setting(RECORDING, None), setting(MODE, Mode()), np.errstate(all="ignore"):
        return bound(node)(*arrays)


def add_check(op: Definition, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> Node | None:
    """Check an op's arguments now, or else make the program do it."""
    rule = op.rules["check"]
    inputs, attrs = _split(rule, inputs, attrs)
    try:
        rule.call({**mapped(lambda x: x if x.root.value is None else x.root.value, inputs), **attrs})
    except TraceError:
        call = _caller(op, rule, inputs)

        def evaluate(*arrays: Any, **attrs: Any) -> tuple[()]:
            call(arrays, attrs)
            return ()

        node = Node(Primitive(f"check {op.name}", evaluate, op=op), leaves(inputs), attrs)
        recording().effects.append(node)
        return node
    return None


def forward_node(op: Definition, inputs: Mapping[str, Any], attrs: Mapping[str, Any], check: Node | None) -> Any:
    """Trace a forward kernel. Its results' shapes are guessed from an example, and each run confirms the guess."""
    rule, current = op.rules["kernel"], recording()
    inputs, attrs = _split(rule, inputs, attrs)
    call = _caller(op, rule, inputs)
    structure: list[Any] = []
    # For each result, how each size is found: an integer, (operand, axis), or None if it is not known.
    guesses: list[list[Any]] = []

    def evaluate(*arrays: Any, **attrs: Any) -> list[np.ndarray]:
        returned = forward_results(rule, call(arrays, attrs))
        results = [returned] if type(returned) is np.ndarray else [_array(rule, item) for item in leaves(returned)]
        if not structure:
            structure.append(mapped(lambda _: 0, returned))
        elif len(results) != len(guesses):
            raise OpError(f"{op.name} gave {len(guesses)} results when it was traced, and now gives {len(results)}")
        for result, guess in zip(results, guesses, strict=False):
            sizes = [arrays[size[0]].shape[size[1]] if type(size) is tuple else size for size in guess]
            if not opaque and sizes != list(result.shape):
                pairs = zip(sizes, result.shape, strict=False)
                if len(sizes) != result.ndim or any(size not in (None, actual) for size, actual in pairs):
                    raise WrongGuess(op)
        return results

    node = Node(Primitive(op.name, evaluate, op=op), leaves(inputs), attrs)
    opaque = op.sized_by_values or op in current.opaque
    static = not node.sources and all(is_known(x.shape) for x in node.operands)
    if check is not None:
        _run_aside(check, _examples(check.operands + check.sources))
    examples = _examples(node.operands + node.sources)
    for array in _run_aside(node, examples):
        guess = [None] * array.ndim if opaque else list(array.shape) if static else _guess(array.shape, node, examples)
        result = Tensor((), array.dtype, node)
        result.shape = tuple(
            Size(current.name_size(), None, (result, axis), True)
            if size is None
            else (node.operands[size[0]].shape[size[1]] if isinstance(size, tuple) else size)
            for axis, size in enumerate(guess)
        )
        guesses.append(guess)
        node.results += (result,)
        current.examples[result.number] = array
    if not opaque and not (static and op.builtin):
        # Later code relies on the guess even where it does not read the result.
        current.effects.append(node)
    return refilled(structure[0], node.results)


def _guess(shape: tuple[int, ...], node: Node, examples: Sequence[Any]) -> list[Any]:
    """Match each size of a result to the operands' axes of that length, preferring operands of the result's shape."""
    arrays = examples[: len(node.operands)]
    guess: list[Any] = []
    for axis, length in enumerate(shape):
        places = [(position, axis) for position, array in enumerate(arrays) if array.shape == shape]
        aligned = bool(places)
        places = places or [
            (position, other)
            for position, array in enumerate(arrays)
            for other, size in enumerate(array.shape)
            if size == length
        ]
        sizes = [node.operands[position].shape[other] for position, other in places]
        unknown = {size.text for size in sizes if isinstance(size, Size)}
        if not sizes:
            stated = length == 1 or any(type(item) is int and item == length for item in leaves(node.parameters))
            guess.append(length if stated else None)
        elif not unknown or (aligned and length != 1 and not all(isinstance(size, Size) for size in sizes)):
            guess.append(length)
        else:
            guess.append(places[0] if len({str(size) for size in sizes}) == 1 else None)
    return guess


def gradient_node(
    op: Definition,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    wanted: Mapping[str, Any],
    allowed: Collection[str],
) -> list[Tensor]:
    """Trace a gradient kernel. Each result is taken to be like its input, and is only made so for a built-in."""
    rule, targets = op.rules["kernel"], leaves(dict(wanted))
    inputs, attrs = _split(rule, inputs, attrs)
    call, count = _caller(op, rule, inputs), len(leaves(inputs))
    structure, dtypes = mapped(lambda _: 0, dict(wanted)), [x.dtype for x in targets]

    def evaluate(*arrays: Any, **attrs: Any) -> list[np.ndarray]:
        gradients = gradient_results(rule, call(arrays[:count], attrs), structure, allowed)
        for position, (gradient, like, dtype) in enumerate(zip(gradients, arrays[count:], dtypes, strict=True)):
            gradient = np.zeros(like.shape, dtype) if gradient is None else _array(rule, gradient)
            if op.builtin and (gradient.shape != like.shape or gradient.dtype != dtype):
                gradient = _fitted(gradient, like.shape, dtype)
            gradients[position] = gradient
        return gradients

    node = Node(Primitive(op.name, evaluate, op=op, hidden=len(targets)), [*leaves(inputs), *targets], attrs)
    node.results = tuple(Tensor(x.shape, x.dtype, node) for x in targets)
    return list(node.results)


def _fitted(gradient: np.ndarray, shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    gradient = unbroadcast(gradient, shape)
    if gradient.shape != shape:
        gradient = unbroadcast(np.broadcast_to(gradient, np.broadcast_shapes(gradient.shape, shape)), shape)
    return (gradient if dtype.kind == "c" else gradient.real).astype(dtype, copy=False)
