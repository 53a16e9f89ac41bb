"""The backend protocol, and derivatives of any order written once on top of it.

Everything is flat and positional. The function of order 0 maps the inputs to the outputs. The function of order n
takes the arguments of order n-1 followed by a cotangent for each of its differentiable results, and returns a gradient
for each of its differentiable arguments, the earlier cotangents among them. `forward.py` lays out forward mode.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from optest.backends import effort
from optest.backends.choices import Reordering
from optest.backends.far_apart import far_apart
from optest.backends.guards import ZERO
from optest.backends.noise import Noise
from optest.errors import tried

if TYPE_CHECKING:
    from optest.backends.rules import GradientRule

Function = Callable[..., Sequence[Any]]
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]
Vjp = Callable[[Function, Sequence[Any], Sequence[int], Sequence[Any]], Sequence[Any]]

# The forward with gradients recorded and with recording turned off, and the second of two backward passes.
RECORDED, INFERENCE, TWICE = "recorded", "inference", "twice"
# The forward under activation checkpointing, and under an autocast to bfloat16 that the backward is outside of.
CHECKPOINTED, AUTOCAST = "checkpointed", "autocast"
# A call that is meant to raise, on any route.
RAISING = "raising"
# Every run starts the framework's generator from this, so that a random op draws the same each time.
SEED = 20_250_101


@dataclass(frozen=True)
class Unknown:
    """A size that a program must not know. Sizes of one group are equal in every call."""

    group: str
    # The case tied these by name, so a rule may rely on their being equal. Otherwise it wrote None.
    named: bool = False
    # The size never changes, because it must equal a known one.
    pinned: bool = False


@dataclass(frozen=True)
class Request:
    """What to build: one derivative of one function, on one route."""

    op: str
    # Takes the backend's tensors by position and returns a tuple of them.
    function: Function
    # How many inputs there are, which of them get a gradient, and which outputs get a cotangent.
    arity: int
    wrt: tuple[int, ...]
    outputs: tuple[int, ...]
    order: int = 0
    route: str = "kernel"
    variant: str = ""
    # The function is the case's `composite_api`, so it is already decomposed.
    own_composite: bool = False
    # The kernel that such a function stands for, so that a backend can tell if it is only the same op again.
    kernel: Function | None = None
    # The case's `composite_grad_api`, which is to give the gradient of the function.
    gradient: GradientRule | None = None
    blacklist: tuple[str, ...] = ()
    # The inputs' shapes, where some sizes are unknown. Cotangents take the shapes of what they belong to.
    shapes: tuple[tuple[int | Unknown, ...], ...] | None = None
    # Empty, or one of the backend's `paths`.
    path: str = ""
    # Empty, or the forward-mode derivative to take in place of the reverse one.
    nesting: str = ""
    # On the vmap route: for each argument, cotangents too, the axis that holds the batch. Results have it first.
    axes: tuple[int | None, ...] = ()
    # Gives `function` again, with something such as a compiler applied to the user's own function inside it.
    wrapped: Callable[[Wrap], Function] | None = None
    # For a reference: the dtype under test, since random numbers depend on the dtype that they are drawn in.
    drawn_in: str = "float64"
    # For a reference: what the memory holds that it leaves unset. An op that is its own reference gets zeros, so that
    # it differs from itself under poison.
    poison: str = ZERO
    # For a derivative of a reference: the program of its forward, with what has been learnt of it.
    forward: Program | None = None


class Unaligned(np.ndarray):
    """An argument that the code under test gets one element past the start of its memory."""


class FarApart(np.ndarray):
    """An argument whose rows the code under test gets so far apart that the last one's offset passes 2**31."""


@dataclass(frozen=True)
class Outcome:
    """A program's results, and its arguments as they were afterwards if an audit was asked for."""

    results: Sequence[np.ndarray]
    arguments: Sequence[np.ndarray] | None = None


@dataclass(frozen=True)
class Given:
    """A tensor that a user handed in. The array is a copy with the same strides."""

    array: np.ndarray
    device: str
    wants_gradient: bool


@dataclass(frozen=True)
class Composition:
    """A function whose gradient comes from the framework's rules alone."""

    # How many of its calls compute something, and how often those take a maximum, a minimum or the like.
    steps: int
    choices: int
    # It takes eigenvectors or singular vectors, which jump where their values repeat.
    has_vectors: bool
    # Autodiff sees all of it: nothing is detached, or changed where no gradient is recorded.
    is_whole: bool

    @property
    def has_ties(self) -> bool:
        """Whether maxima or minima of several calls can meet, where the chain rule gives no subgradient."""
        return min(self.steps, self.choices) > 1


class Program(ABC):
    """A built request. It is called many times, on arrays of the shapes it was built for."""

    # One sentence on what shows that the route ran as named, and the traced program where there is one.
    proof: str = ""
    text: str = ""
    # Whether the code under test sees the strides of the arrays given.
    strided: bool = False
    # Once it has run: each new shape, layout or mode costs a compilation of seconds.
    compiled: bool = False
    # For a reference: its random numbers depend on `drawn_in` and on the layout of its arguments.
    draws: bool = False
    # For a reference: the coarsest dtype that its own casts round to, if any.
    rounds_to: str = ""
    # For a reference: whether it has casts to float32 that were lifted.
    lifted: bool = False
    # For a reference: lifting came too late for some constants, which have only float32's digits.
    short_constants: bool = False
    # For a reference: `run_noisy` gets its constants rounded to their dtypes, which moves the results without noise.
    rounds_constants: bool = False
    # For a reference: False once noisy runs have shown that none of its steps compares, chooses or rounds to a grid.
    can_jump: bool = True
    # For a reference that takes arrays of any shape: the element counts of the values that its forward has made.
    counts: frozenset[int] = frozenset()

    @abstractmethod
    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        """Run on copies of the arrays. Results keep the dtype and shape that the framework gave them."""

    def lines_run(self, arrays: Sequence[np.ndarray]) -> int:
        """How much Python a run takes, whether or not it raises."""
        return effort.lines_run(lambda: tried(lambda: self.run(arrays)))

    def run_noisy(self, arrays: Sequence[np.ndarray], noise: Noise) -> Sequence[np.ndarray] | None:
        """For a reference: the results with noise on each step, if its steps can be seen."""
        return None

    def run_choosing(self, arrays: Sequence[np.ndarray], reordering: Reordering) -> Sequence[np.ndarray] | None:
        """For a reference: the results with noise on the computed values that it puts in order, if it has any."""
        return None


class Backend(ABC):
    """A framework, with no knowledge of any op. Creating one imports the framework."""

    name: str
    version: str
    # Whether every new shape costs a slow compilation.
    compiles = False
    # Whether it treats subnormal numbers as zero by design.
    flushes_subnormals = False
    # The further paths of the kernel route that it can take. It is never asked for another.
    paths: frozenset[str] = frozenset()
    # The fields of `Conditions` that its eager programs heed, and "far_apart" if they can be given such rows.
    conditions: frozenset[str] = frozenset()
    # The routes that it offers. It is never asked for another, nor for a `nesting` unless "jvp" is among them.
    routes: frozenset[str] = frozenset({"kernel", "composite"})
    # A sentence for the author of code that is right with known sizes and wrong with unknown ones.
    unknown_sizes = ""

    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    @abstractmethod
    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        """Build a program for arguments like the examples, cotangents included.

        This and `Program.run` raise `Unsupported` for a recognised refusal and `RouteNotTaken` for a silent fallback
        or a specialised size. Any other exception fails the check.
        """

    def reference(self, request: Request, examples: Sequence[np.ndarray], smooth: bool = False) -> Program:
        """Build a program that is to give the truth, for double-precision arguments.

        Its casts to float32 are lifted to float64. With `smooth`, so are those to narrower formats.
        """
        return self.build(request, examples)

    def put(self, array: np.ndarray) -> Any:
        """The array on the device, for its programs to get in a `Resident`. None leaves large samples on the host."""
        return None

    def free_memory(self) -> int | None:
        """The bytes that the device has left, if it has memory of its own."""
        return None

    def has_stops(self, function: Function, examples: Sequence[np.ndarray]) -> bool:
        """Whether the function means to cut a value from its gradient, as by `detach`, so that `holding` applies.

        One that cuts everything, or cuts a value to hand it to numpy, only has no autodiff.
        """
        return False

    def holding(self, function: Function) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
        """The function of some inputs, in which what it cuts has the values that it has for some others."""
        raise NotImplementedError

    def without_gradient(self, request: Request, examples: Sequence[np.ndarray], declared: bool) -> frozenset[int]:
        """The outputs that carry no gradient. With `declared`, only those that the framework marks as having none."""
        return frozenset()

    def misregistered(self, request: Request, examples: Sequence[np.ndarray]) -> Mapping[str, str]:
        """For each custom op that a run calls: what it declares to the framework and its kernel belies, or ""."""
        return {}

    def composition(self, request: Request, examples: Sequence[np.ndarray]) -> Composition | None:
        """None if any step of the function's backward is not the framework's, or that cannot be told."""
        return None

    def draws(self, request: Request, examples: Sequence[np.ndarray]) -> Sequence[np.ndarray] | None:
        """The random numbers that the function draws on these inputs, if they can be seen."""
        return None

    @staticmethod
    def given(tensor: Any) -> Given:
        """Read one of the framework's tensors, or raise `CaseError` for a kind that cannot be checked."""
        array = np.asarray(tensor)
        return Given(copy_with_strides(array) if min(array.strides, default=0) >= 0 else array.copy(), "cpu", True)

    def variants(self, route: str, order: int, own_composite: bool) -> tuple[str, ...]:
        """Name the separate ways in which the framework takes a route. Each is built and judged."""
        return ("",)

    def scope(self) -> AbstractContextManager[object]:
        """Surround a check, and put the framework's global state back however it ends."""
        return nullcontext()

    def with_tf32(self) -> AbstractContextManager[object]:
        """Within `scope`, where float32 is true float32, let products and convolutions use TF32."""
        return nullcontext()

    def decomposable_ops(self) -> frozenset[str]:
        """The ops that the framework has a composite rule for, as far as it can be asked."""
        return frozenset()

    def script(self, request: Request) -> str | None:
        """Source for a bug report that defines `evaluate(function, arrays)` without optest.

        `evaluate` takes the request's flat function and numpy arguments, and returns the results as numpy arrays.
        """
        return None


def derivative(request: Request, vjp: Vjp) -> Function:
    """Nest a framework's `vjp(function, arguments, wrt, cotangents)` to the request's order.

    `vjp` must be differentiable itself, and give zeros for an argument that the results do not depend on.
    """
    if request.order == 0:
        return request.function
    function = differentiable_outputs(request)
    arity, wrt, results = request.arity, request.wrt, len(request.outputs)
    for _ in range(request.order):
        function = stepped(vjp, function, arity, wrt)
        arity, wrt, results = arity + results, (*wrt, *range(arity, arity + results)), len(wrt)
    return function


def differentiable_outputs(request: Request) -> Function:
    def function(*inputs: Any) -> Sequence[Any]:
        outputs = request.function(*inputs)
        return tuple(outputs[position] for position in request.outputs)

    return function


def stepped(step: Vjp, function: Function, arity: int, wrt: Sequence[int]) -> Function:
    """One step of differentiation, as a function of the arguments and then of their weights."""
    return lambda *arguments: tuple(step(function, arguments[:arity], wrt, arguments[arity:]))


def copy_with_strides(array: np.ndarray) -> np.ndarray:
    """A writable copy with the same strides, whether transposed, gapped or broadcast. Strides are never negative."""
    if isinstance(array, Unaligned):
        return np.insert(np.asarray(array).ravel(), 0, array.flat[0])[1:].reshape(array.shape)
    if isinstance(array, FarApart):
        return far_apart(np.asarray(array))
    return array.copy() if array.flags.c_contiguous else with_strides(array, array.strides)


def with_strides(array: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """A copy with these strides in bytes."""
    span = 1 + sum((size - 1) * step for size, step in zip(array.shape, strides, strict=True)) // array.itemsize
    copy = np.ndarray(array.shape, array.dtype, np.zeros(span * array.itemsize, np.uint8), strides=tuple(strides))
    copy[...] = array
    return copy
