"""Every use of Paddle's private interfaces. A release that lacks one is refused by name."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from optest.backends.paddle_backend.loading import paddle
from optest.backends.state import replaced
from optest.errors import Unsupported

TESTED_VERSION = "3.3.1"
_SWITCHES = {
    "forward": ("_is_fwd_prim_enabled", "_set_prim_forward_enabled"),
    "backward": ("_is_bwd_prim_enabled", "_set_prim_backward_enabled"),
    "eager": ("_is_eager_prim_enabled", "set_prim_eager_enabled"),
    "cublas_tf32": ("get_cublas_switch", "set_cublas_switch"),
    "cudnn_tf32": ("get_cudnn_switch", "set_cudnn_switch"),
}
_AUTOCAST = ("_amp_level", "_amp_dtype", "_use_promote")
_LOG_INFO, _LOG_FATAL = 0, 3
_TO_STATIC = (
    ("jit.dy2static.program_translator.StaticFunction", "__call__", "entry"),
    ("jit.dy2static.pir_partial_program.PartialProgramLayer", "__call__", "program"),
    ("jit.dy2static.pir_partial_program.PartialProgramLayer", "sot_call", "program"),
)

# Sentences of the verbose log.
STATIC_RULE = re.compile(r"Call Pir Decomposed backward op (\w+)_grad\b")
EAGER_CALL = re.compile(r"(Composite|Fused) api (\w+) is called")
EAGER_NODE = re.compile(r"Running_AD_API_GRAD: (\w+?)_grad=")
USER_NODE = re.compile(r"GradNodePyLayer|RunCustomOp\w*Node")
_EAGER_HIGHER_RULE = re.compile(r"Composite api (\w+)_(?:double|triple)_grad is called")


@cache
def need(path: str) -> Any:
    """An attribute of the paddle package, by its dotted path."""
    try:
        return attrgetter(path)(paddle)
    except AttributeError:
        raise Unsupported(
            f"Paddle {paddle.__version__} has no paddle.{path}, which this route needs; "
            f"optest is tested with paddlepaddle=={TESTED_VERSION}"
        ) from None


def _core(name: str) -> Any:
    return need(f"base.core.{name}")


def has(path: str) -> bool:
    try:
        need(path)
    except Unsupported:
        return False
    return True


def has_bfloat16() -> bool:
    """Whether the processor has the instructions that oneDNN needs for it."""
    return bool(_core("supports_bfloat16")())


def flags() -> Any:
    """The live table of global flags. Unlike `paddle.get_flags` it can be listed."""
    return need("base.framework._global_flags")() if has("base.framework._global_flags") else {}


def switches() -> dict[str, bool]:
    return {name: _core(getter)() for name, (getter, _) in _SWITCHES.items() if has(f"base.core.{getter}")}


def set_switches(values: Mapping[str, bool]) -> None:
    """A switch that is gone counts as off, so only a route that turns it on is lost."""
    for name, value in values.items():
        if value or has(f"base.core.{_SWITCHES[name][1]}"):
            _core(_SWITCHES[name][1])(value)


def autocast() -> dict[str, Any]:
    """The tracer's settings if autocast is on; otherwise empty."""
    tracer = need("base.framework._dygraph_tracer")()
    is_on = tracer is not None and tracer._amp_level != _core("AmpLevel").O0
    return {name: getattr(tracer, name) for name in _AUTOCAST} if is_on else {}


@contextmanager
def autocast_set(state: Mapping[str, Any]) -> Iterator[None]:
    """As `autocast` gave it. Afterwards the settings and the lists of ops are as before, whatever the body did."""
    with ExitStack() as stack:
        if (tracer := need("base.framework._dygraph_tracer")()) is not None:
            stack.callback(tracer._set_amp_op_list, *tracer._get_amp_op_list())
            for name in _AUTOCAST:
                stack.callback(setattr, tracer, name, getattr(tracer, name))
            for name, value in (state or {"_amp_level": _core("AmpLevel").O0}).items():
                setattr(tracer, name, value)
        yield


def blacklists() -> tuple[frozenset[str], frozenset[str]]:
    """The forward and backward blacklists. The latter lives in C++, and only its Python record can be read."""
    if not has("base.core.prim_config"):
        return frozenset(), frozenset()
    config = _core("prim_config")
    return frozenset(config["forward_blacklist"]), frozenset(config["backward_blacklist"])


def set_blacklists(forward: frozenset[str], backward: frozenset[str]) -> None:
    if (forward, backward) == blacklists():
        return
    config = _core("prim_config")
    # Paddle's own setter only ever adds.
    for name in config["backward_blacklist"] - backward:
        need("base.libpaddle._remove_skip_comp_ops")(name)
    for name in backward - config["backward_blacklist"]:
        need("base.libpaddle._add_skip_comp_ops")(name)
    for key, names in (("forward_blacklist", forward), ("backward_blacklist", backward)):
        config[key].clear()
        config[key].update(names)


def static_mode() -> AbstractContextManager[object]:
    """Unlike `paddle.enable_static`, this gives the caller's own tracer back."""
    return need("base.framework._dygraph_guard")(None)


def eager_mode(place: Any) -> AbstractContextManager[object]:
    return need("base.dygraph.guard")(place)


def on_place(place: Any) -> AbstractContextManager[object]:
    return need("base.framework._dygraph_place_guard")(place)


def find_place(device: str) -> Any:
    return need("device._convert_to_place")(device)


def has_forward_rule(op: Any) -> bool:
    return bool(_core("has_decomp_rule")(op))


def has_gradient_rule(gradient_op: Any) -> bool:
    """A sufficient sign of a rule, not a necessary one: some rules are only reached from the forward op."""
    return bool(_core("has_decomp_vjp")(gradient_op))


def has_gradient(op: Any) -> bool:
    return bool(_core("has_vjp")(op))


def decompose(program: Any, values: Sequence[Any]) -> list[Any]:
    return list(need("decomposition.decompose")(program, list(values)))


def static_gradients(results: Sequence[Any], targets: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    return list(need("autograd.ir_backward.grad")(list(results), list(targets), list(cotangents)))


def _rules_in_library() -> Iterator[str]:
    """Each gradient rule logs a sentence that names it, and those sentences can be read from the library."""
    static, eager = (re.compile(pattern.pattern.encode()) for pattern in (STATIC_RULE, _EAGER_HIGHER_RULE))
    with open(need("base.libpaddle").__file__, "rb") as library:
        text = b""
        while block := library.read(1 << 22):
            text = text[-200:] + block
            yield from (name.decode() for pattern in (static, eager) for name in pattern.findall(text))


@cache
def ops_with_rules() -> frozenset[str]:
    """Paddle has no list of its rules, so they are gathered from its library and from the op header in its wheel."""
    names: set[str] = set()
    with suppress(OSError, Unsupported):
        names.update(_rules_in_library())
    with suppress(OSError):
        header = Path(paddle.sysconfig.get_include(), "paddle/fluid/pir/dialect/operator/ir/pd_op.h")
        for declaration in header.read_text(encoding="utf-8").split("\nclass "):
            name = re.search(r'"pd_op\.(\w+)"', declaration)
            if name and "::Decomp" in declaration.partition("{")[0]:
                names.add(name[1].rstrip("_").removesuffix("_grad"))
    return frozenset(names)


def kernel_signature(
    op: str, inputs: Mapping[str, Sequence[object]], attrs: Mapping[str, Any], outputs: Mapping[str, Sequence[object]]
) -> tuple[list[str], list[str], list[str]] | None:
    """A legacy operator's input slots, attributes and output slots in its kernel's order, if Paddle knows them.

    The order depends on which slots and attributes there are, and on no tensor's value.
    """
    try:
        proto = need("base.framework.OpProtoHolder").instance().get_op_proto(op)
    except ValueError:
        return None
    with eager_mode(paddle.CPUPlace()), quiet():
        blank = paddle.to_tensor([0.0])
        given = [{slot: [blank] * len(items) for slot, items in each.items() if items} for each in (inputs, outputs)]
        known = {attribute.name for attribute in proto.attrs}
        try:
            plain = need("base.framework.canonicalize_attrs")({k: attrs[k] for k in attrs if k in known}, proto)
            found = need("base.framework._dygraph_tracer")()._get_kernel_signature(op, *given, plain)
        except (RuntimeError, TypeError, ValueError):
            return None
    return found if any(found) else None


def dense_tensor(array: np.ndarray, place: Any) -> Any:
    tensor = _core("DenseTensor")()
    tensor.set(array, place)
    return tensor


class Executable:
    """A program lowered once. `Executor.run` prints the whole program on each call, and its cache outlives it."""

    def __init__(self, program: Any, results: Sequence[Any], place: Any, startup: Any) -> None:
        self._scope = _core("Scope")()
        self._executors: list[Any] = []
        weakref.finalize(self, _release, self._executors, self._scope).atexit = False
        if startup.global_block().ops:
            self._lower(startup, place).run([])
        need("base.executor._add_pir_fetch_ops")(program, fetch_list=list(results), fetch_var_name="fetch")
        self._lower(program, place)

    def _lower(self, program: Any, place: Any) -> Any:
        plan = _core("Plan")([_core("Job")("default")], {"default": program})
        self._executors.append(need("base.executor._StandaloneExecutor")(place, plan, self._scope))
        return self._executors[-1]

    def __call__(self, feed: Mapping[str, Any]) -> list[np.ndarray]:
        for name, tensor in feed.items():
            _core("set_feed_variable")(self._scope, tensor, name, 0)
        return list(self._executors[-1].run(list(feed)))


def _release(executors: list[Any], scope: Any) -> None:
    """A scope lives in a global pool until it is taken out, and has to outlive the executors that use it."""
    executors.clear()
    scope._remove_from_pool()


@cache
def _log_thresholds() -> tuple[ctypes.c_int, ...]:
    """glog's threshold has no setter, and each of Paddle's libraries has a copy. Without them the log is just noisy."""
    root, found = Path(paddle.__file__).parent, []
    for library in (*root.glob("base/libpaddle.so"), *root.glob("libs/libphi_core.*")):
        with suppress(OSError, ValueError):
            found.append(ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "_ZN3fLI17FLAGS_minloglevelE"))
    return tuple(found)


@contextmanager
def _logging_from(severity: int, thresholds: Iterable[ctypes.c_int]) -> Iterator[None]:
    saved = [(threshold, threshold.value) for threshold in thresholds]
    for threshold, _ in saved:
        threshold.value = severity
    try:
        yield
    finally:
        for threshold, value in saved:
            threshold.value = value


def quiet() -> AbstractContextManager[None]:
    """Silence the C++ log, unless the user asked for it. Errors are raised as well as logged, so nothing is lost."""
    wanted = any(name in os.environ for name in ("GLOG_v", "GLOG_vmodule", "GLOG_minloglevel"))
    return _logging_from(_LOG_FATAL, () if wanted else _log_thresholds())


@contextmanager
def verbose_log(into: list[str]) -> Iterator[None]:
    """Append the log in which Paddle says which gradient kernels and composite rules it called."""
    set_level = _core("set_vlog_level")
    with tempfile.TemporaryFile() as file, _logging_from(_LOG_INFO, _log_thresholds()):
        standard_error = os.dup(2)
        try:
            os.dup2(file.fileno(), 2)
            set_level(4)
            yield
        finally:
            set_level(int(os.environ.get("GLOG_v") or 0))  # noqa: SIM112
            os.dup2(standard_error, 2)
            os.close(standard_error)
        file.seek(0)
        into.append(file.read().decode(errors="replace"))


def eager_ops() -> Any:
    """The module through which Paddle's Python functions call its kernels."""
    return paddle._C_ops


@contextmanager
def to_static_watched(afresh: bool) -> Iterator[set[str]]:
    """Notes the "entry" of a function under `to_static`, and the run of a static "program".

    Graphs of any size are translated, where Paddle would leave small ones to eager mode.
    """
    seen: set[str] = set()

    def noting(event: str) -> Callable[[Any], Callable[..., Any]]:
        def wrap(original: Any) -> Callable[..., Any]:
            def noted(*args: Any, **kwargs: Any) -> Any:
                if not seen and has("jit.sot.utils.envs.min_graph_size_guard"):
                    stack.enter_context(need("jit.sot.utils.envs.min_graph_size_guard")(0))
                    if afresh:
                        need("jit.sot.opcode_translator.executor.executor_cache.OpcodeExecutorCache")().clear()
                seen.add(event)
                return original(*args, **kwargs)

            return noted

        return wrap

    with ExitStack() as stack:
        if all(has(f"{owner}.{method}") for owner, method, _ in _TO_STATIC):
            for owner, method, event in _TO_STATIC:
                stack.enter_context(replaced(need(owner), method, noting(event)))
        yield seen
