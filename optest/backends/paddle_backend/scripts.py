"""Source that repeats a route with numpy and Paddle alone, for a bug report."""

from __future__ import annotations

from textwrap import indent

from optest.backends.base import Request, Unknown
from optest.backends.paddle_backend import naming

_HEAD = """\
import numpy as np
import paddle
{imports}

def bits(array):
    # Paddle exchanges bfloat16 as uint16.
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def values(array):
    if array.dtype == np.uint16:
        import ml_dtypes
        return array.view(ml_dtypes.bfloat16)
    return array
"""

_TENSOR = """

def tensor(array):
    array = bits(array)
    if array.flags.c_contiguous:
        return paddle.to_tensor(array)
    steps = [step // array.itemsize for step in array.strides]
    memory = np.zeros(1 + np.dot(np.subtract(array.shape, 1), steps), array.dtype)
    np.lib.stride_tricks.as_strided(memory, array.shape, array.strides)[...] = array
    return paddle.as_strided(paddle.to_tensor(memory), array.shape, steps).detach()
"""

_TARGETS = """\
targets = [arguments[i] for i in {wrt}]
for target in targets:
    target.stop_gradient = False
"""

_GRADIENTS = """\
results = [results[i] for i in {outputs}]
for order in range(1, {order} + 1):
    again = order < {order}
    cotangents = [{cotangent} for i, result in enumerate(results, len(arguments))]
    for cotangent in cotangents:
        cotangent.stop_gradient = not again
{switch}\
    live = [i for i, result in enumerate(results) if not result.stop_gradient]
    outputs, seeds = [paddle.assign(results[i]) for i in live], [cotangents[i] for i in live]
    results = list({gradients}) if live else [None] * len(targets)
    for i, target in enumerate(targets):
        if results[i] is None:
            results[i] = paddle.zeros_like(target)
            results[i].stop_gradient = True
    arguments, targets = arguments + cotangents, targets + cotangents
"""

_INFERRED = """\
for value, array in zip(arguments, arrays):
    if len(value.shape) != array.ndim or any(a not in (-1, b) for a, b in zip(value.shape, array.shape)):
        raise ValueError(f"Paddle inferred the shape {value.shape} for a result of shape {array.shape}")
"""


def _body(request: Request, forward: str, **pieces: str) -> str:
    forward = "results = list(function(*arguments))\n" + forward
    if request.order == 0:
        return forward
    gradients = _GRADIENTS.format(outputs=list(request.outputs), order=request.order, **pieces)
    return _TARGETS.format(wrt=list(request.wrt)) + forward + gradients


def _blacklist(request: Request) -> str:
    names = sorted(naming.blacklist_of(request))
    return f"core._set_prim_backward_blacklist(*{names})\n" if names else ""


def _source(device: str, body: str, helpers: str = "") -> str:
    head = _HEAD.format(imports="from paddle.base import core\n" if "core." in body else "")
    if device != "cpu":
        body = f"paddle.set_device({device!r})\n{body}"
    return f"{head}{helpers}\n\ndef evaluate(function, arrays):\n{indent(body, '    ')}"


def eager(request: Request, device: str, composite_from: int | None) -> str:
    body = _blacklist(request) if composite_from else ""
    body += f"arguments = [tensor(array) for array in arrays[:{request.arity}]]\n"
    body += _body(
        request,
        "",
        cotangent="tensor(arrays[i])",
        switch=f"    core.set_prim_eager_enabled(order >= {composite_from})\n" if composite_from else "",
        gradients="paddle.grad(outputs, targets, seeds, create_graph=again, allow_unused=True)",
    )
    body += "return [np.asarray(result) if np.isscalar(result) else values(result.numpy()) for result in results]\n"
    return _source(device, body, _TENSOR)


def static(request: Request, device: str) -> str:
    body, forward = "paddle.enable_static()\n", ""
    if request.variant in (naming.FORWARD, naming.STATIC) and request.order:
        body += "core._set_prim_backward_enabled(True)\ncore._clear_prim_vjp_skip_default_ops()\n" + _blacklist(request)
    if request.variant == naming.FORWARD:
        kept = sorted(f"pd_op.{name}" for name in naming.blacklist_of(request))
        blacklist = f", blacklist=frozenset({kept})" if kept else ""
        body += "core._set_prim_forward_enabled(True)\n"
        body += 'paddle.set_flags({"FLAGS_prim_enable_dynamic": True, "FLAGS_comp_skip_default_ops": False})\n'
        forward = f"results = paddle.decomposition.decompose(program, results{blacklist})\n"
    if request.shapes is None:
        body += f"shapes = [array.shape for array in arrays[:{request.arity}]]\n"
    else:
        body += (
            f"shapes = {[[-1 if isinstance(size, Unknown) else size for size in shape] for shape in request.shapes]}\n"
        )
    traced = (
        'arguments = [paddle.static.data(f"x{i}", shape, arrays[i].dtype.name) for i, shape in enumerate(shapes)]\n'
    )
    traced += _body(
        request,
        forward,
        cotangent='paddle.static.data(f"x{i}", result.shape, result.dtype)',
        switch="",
        gradients="paddle.autograd.ir_backward.grad(outputs, targets, seeds)",
    )
    body += "program = paddle.static.Program()\nwith paddle.static.program_guard(program):\n" + indent(traced, "    ")
    body += _INFERRED if request.order else ""
    body += 'feed = {f"x{i}": bits(np.asarray(array, order="C")) for i, array in enumerate(arrays)}\n'
    body += "return [values(result) for result in paddle.static.Executor().run(program, feed, results)]\n"
    return _source(device, body)
