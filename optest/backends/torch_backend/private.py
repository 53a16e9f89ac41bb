"""Every private or experimental PyTorch API that the backend uses."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch

from optest.backends.framework import private_lookup
from optest.backends.state import replaced

_SHAPES = "torch.fx.experimental.symbolic_shapes"
_FAKE = "torch._subclasses.fake_tensor"


_api = private_lookup(f"PyTorch {torch.__version__}", tested="2.13")


def rules() -> dict[Any, Callable[..., Any]]:
    """ATen's full decomposition table, by overload, with whatever the user has registered."""
    return _api("torch._decomp", "decomposition_table")


@cache
def prim_names() -> frozenset[str]:
    return frozenset(_api("torch._prims", "__all__"))


def is_overload(op: Any) -> bool:
    return isinstance(op, _api("torch._ops", "OpOverload"))


@cache
def mutates(op: Any) -> bool:
    return op._schema.is_mutable


def writes_to(op: Any) -> tuple[int, ...]:
    """The positions of the arguments that it may write to. Batch norms do not all declare their running statistics."""
    return tuple(
        at
        for at, argument in enumerate(op._schema.arguments)
        if not argument.kwarg_only
        and ((argument.alias_info and argument.alias_info.is_write) or argument.name in ("running_mean", "running_var"))
    )


def takes_dtype(op: Any) -> bool:
    return any(argument.name == "dtype" and argument.kwarg_only for argument in op._schema.arguments)


def prim_as_aten(op: Any) -> Callable[..., Any]:
    """The ATen form of a `prims` op, which has the derivative that the op itself lacks."""
    # The cast is implemented as a copy under no_grad.
    return torch.Tensor.to if op is torch.ops.prims.convert_element_type.default else op.impl_aten


def is_function_node(node: Any) -> bool:
    """Whether a node of the autograd graph is that of an autograd Function."""
    return isinstance(node, _api("torch.autograd.function", "BackwardCFunction"))


def is_in_function() -> bool:
    """Whether the forward of an autograd Function is running. Only there is forward mode off too."""
    return not _api("torch._C", "_is_fwd_grad_enabled")()


def checkpointed(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """Without the wrapper that hides it from the compiler, whose import takes seconds."""
    checkpoint = _api("torch.utils.checkpoint", "checkpoint")
    return getattr(checkpoint, "__wrapped__", checkpoint)(function, *inputs, use_reentrant=False)


def is_transformed(tensor: Any) -> bool:
    """Whether it is made in forward mode, under `torch.func` or a tracer, and so may have no memory of its own."""
    # The pull-back of `torch.func.vjp` runs after its transform has ended, on tensors that are still wrapped.
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return is_wrapped or has_tangents or torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()


def grad_unseen_by_modes() -> AbstractContextManager[object]:
    """Within it, `torch.autograd.grad` does not hand itself to a function mode, which so stays on in the backward."""
    return replaced(torch.autograd, "has_torch_function", lambda _: lambda _: False)


def custom_op_unseen_by_modes(function: Any) -> Callable[..., Any] | None:
    """The same for a custom op. None for any other function."""
    if type(function) is torch._ops.OpOverloadPacket and function.overloads() == ["default"]:
        function = function.default
    is_custom = type(function) is torch._ops.OpOverload and function.namespace not in ("aten", "prim", "profiler")
    return partial(torch._C._dispatch_call_boxed, function._handle) if is_custom else None


def has_no_memory(tensor: Any) -> bool:
    """A tangent or a gradient may be a stand-in for zeros. Inside a dispatch mode, reading one crashes."""
    return bool(tensor._is_zerotensor())


def mark_as_parameter(tensor: Any) -> None:
    """It becomes an instance of `Parameter`, and stays the leaf that gets the gradient."""
    tensor._is_param = True


def materialised(tensor: Any) -> Any:
    return torch.zeros_like(tensor) if has_no_memory(tensor) else tensor


@contextmanager
def looping_quietly() -> Iterator[None]:
    """vmap warns past Python's filters each time that it loops over an op for want of a rule."""
    switch = _api("torch._C._functorch", "_set_vmap_fallback_warning_enabled")
    switch(False)
    try:
        yield
    finally:
        switch(True)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """For what an op takes and gives. PyTorch's pytrees would cost more than most steps."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([map_tensors(function, item) for item in value])
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value: Any) -> list[Any]:
    map_tensors((found := list[Any]()).append, value)
    return found


@cache
def _mode_class() -> Any:
    base: Any = _api("torch.utils._python_dispatch", "TorchDispatchMode")

    class Intercept(base):
        def __init__(self, handler: Callable[..., Any]) -> None:
            super().__init__()
            self.handler = handler

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            # Saves importing the compiler, which takes seconds.
            return False

        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            # The `prim` namespace, unlike `prims`, holds questions such as a fake tensor's device.
            return op(*args, **kwargs or {}) if op.namespace == "prim" else self.handler(op, args, kwargs or {})

    return Intercept


def intercept(handler: Callable[[Any, Any, Any], Any]) -> AbstractContextManager[object]:
    """Send each op that reaches the dispatcher, below autograd, to `handler(op, args, kwargs)`."""
    return _mode_class()(handler)


def lazy_conjugation() -> AbstractContextManager[object]:
    """Within a handler it is off, and a kernel that conjugates on its way would silently not."""
    return _api("torch._C", "_SetExcludeDispatchKeyGuard")(_api("torch._C", "DispatchKey").Conjugate, False)


def dispatch_as_here() -> Callable[[], AbstractContextManager[object]]:
    """Make a context in which a handler's ops again meet autograd and lazy conjugation, as the caller's do."""
    excluded = _api("torch._C", "_dispatch_tls_local_exclude_set")()
    included, guard = _api("torch._C", "_dispatch_tls_local_include_set"), _api("torch._C", "_ForceDispatchKeyGuard")
    return lambda: guard(included(), excluded)


def running_backward() -> Any:
    """The autograd node that is being evaluated, if any."""
    return _api("torch._C", "_current_autograd_node")()


def untraceable_errors() -> tuple[type[Exception], ...]:
    """What a symbolic trace raises for code that needs the values of its tensors."""
    names = ("DataDependentOutputException", "DynamicOutputShapeException", "UnsupportedOperatorException")
    return (*(_api(_FAKE, name) for name in names), _api(_SHAPES, "GuardOnDataDependentSymNode"))


@contextmanager
def tracer_silenced() -> Iterator[None]:
    """The tracer logs each error before raising it, and records a stack per step once pytest listens to its log."""
    steps = logging.getLogger("torch.__trace")
    handlers, disabled = steps.handlers, logging.root.manager.disable
    steps.handlers = []
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        steps.handlers = handlers
        logging.disable(disabled)


class Symbols:
    """The unknown sizes of one trace, and what the trace assumed about them."""

    def __init__(self) -> None:
        self._environment = _api(_SHAPES, "ShapeEnv")(
            duck_shape=False, allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False
        )
        # By default a fake tensor's address is 0, and a C kernel that is handed it ends the process.
        with _api("torch._functorch.config", "patch")(fake_tensor_allow_unsafe_data_ptr_access=False):
            self._mode = _api(_FAKE, "FakeTensorMode")(shape_env=self._environment, allow_non_fake_inputs=True)
        self._symbols: dict[str, Any] = {}

    def size(self, name: str, example: int) -> Any:
        source = _api("torch._dynamo.source", "ConstantSource")(f"size{len(self._symbols)}")
        symbol = self._environment.create_symbol(example, source, _api(_SHAPES, "DimDynamic").DYNAMIC)
        self._symbols[name] = symbol
        return self._environment.create_symintnode(symbol, hint=example, source=source)

    @contextmanager
    def faking(self) -> Iterator[None]:
        """Inside, tensors have shapes and no values."""
        with self._mode, _api("torch._dispatch.python", "enable_python_dispatcher")():
            yield

    def trace(self, function: Callable[..., Any], fakes: Sequence[Any]) -> Any:
        make_fx = _api("torch.fx.experimental.proxy_tensor", "make_fx")
        return make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*fakes)

    def is_number(self, name: str) -> bool:
        return self._environment.replace(self._symbols[name]).is_number

    def guards(self) -> Callable[[dict[str, int]], bool]:
        """A test of whether the trace is valid for these sizes. The graph itself enforces nothing."""
        integer, symbols = _api("sympy", "Integer"), self._symbols
        conditions = [guard.expr for guard in self._environment.guards]
        conditions += [check.expr for checks in self._environment.deferred_runtime_asserts.values() for check in checks]

        def hold(sizes: dict[str, int]) -> bool:
            values = {symbol: integer(sizes[name]) for name, symbol in symbols.items()}
            return all(condition.xreplace(values) for condition in conditions)

        return hold
