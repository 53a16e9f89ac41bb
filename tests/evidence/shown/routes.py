"""Each framework's routes, written with the framework alone.

`on_paddle`, `on_torch` and `on_jax` take a function and its inputs, and return a list of numpy arrays:

- at order 0, the function's results;
- at order 1, the gradients of the inputs at the positions `wrt`, which are by default all but the integer arrays;
- at each higher order, the gradients of those inputs and then of every earlier cotangent.

A numpy array keeps its dtype, and any other input is converted to `dtype`. `seeds` has one list of cotangents for each
order. Each is broadcast to its result's shape, and those left out are ones. So `seeds=[[dy], [ddx]]` at order 2 gives
the second gradients of x and of dy. A missing gradient is zeros.
"""

from contextlib import contextmanager
from importlib import import_module
from itertools import count

import ml_dtypes
import numpy as np

from shown.frameworks import jax, jnp, paddle, torch

FORWARD, STATIC, EAGER = "decomposed-forward", "static-gradient", "eager-gradient"


def _arrays(inputs, dtype):
    return [x if isinstance(x, np.ndarray) else np.array(x, dtype) for x in inputs]


def _listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def _floating(arrays, wrt):
    return [i for i, array in enumerate(arrays) if array.dtype.kind not in "iub"] if wrt is None else wrt


def _seed(seeds, step, position):
    return seeds[step][position] if step < len(seeds) and position < len(seeds[step]) else 1


def _bits(array):
    """Paddle exchanges bfloat16 as uint16."""
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def _values(array):
    return array.view(ml_dtypes.bfloat16) if getattr(array, "dtype", None) == np.uint16 else array


def _paddle_seed(value, result, shape):
    return _bits(np.full(shape, value, str(result.dtype).rpartition(".")[2].lower()))


def _paddle_gradients(results, targets, order, grad, cotangent):
    for step in range(order):
        cotangents = [cotangent(step, i, result) for i, result in enumerate(results)]
        for each in cotangents:
            each.stop_gradient = step == order - 1
        live = [i for i, result in enumerate(results) if not result.stop_gradient]
        outputs = [paddle.assign(results[i]) for i in live]
        found = grad(step, outputs, targets, [cotangents[i] for i in live]) if live else [None] * len(targets)
        results = [paddle.zeros_like(x).detach() if dx is None else dx for x, dx in zip(targets, found, strict=True)]
        targets = targets + cotangents
    return results


def _paddle_eager(function, arrays, order, seeds, wrt, composite_from):
    def cotangent(step, i, result):
        return paddle.to_tensor(_paddle_seed(_seed(seeds, step, i), result, result.shape))

    def grad(step, *arguments):
        paddle.base.core.set_prim_eager_enabled(step + 1 >= composite_from)
        return paddle.grad(*arguments, create_graph=step < order - 1, allow_unused=True)

    x = [paddle.to_tensor(_bits(array), stop_gradient=not (order and i in wrt)) for i, array in enumerate(arrays)]
    try:
        with paddle.set_grad_enabled(True):  # A backward that raises leaves gradients turned off.
            results = _paddle_gradients(_listed(function(*x)), [x[i] for i in wrt], order, grad, cotangent)
    finally:
        paddle.base.core.set_prim_eager_enabled(False)
    return [_values(result.numpy()) for result in results]


@contextmanager
def paddle_static(variant=""):
    """Static mode with the switches of a variant. It yields the program that is being built."""
    core, flags = paddle.base.core, {"FLAGS_prim_enable_dynamic": True, "FLAGS_comp_skip_default_ops": False}
    saved = paddle.get_flags(list(flags))
    skips_matmul = "matmul_grad" in core.prim_config["backward_blacklist"]
    core._clear_prim_vjp_skip_default_ops()
    paddle.enable_static()
    paddle.set_flags(flags)
    core._set_prim_forward_enabled(variant == FORWARD)
    core._set_prim_backward_enabled(variant in (FORWARD, STATIC))
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()), paddle.set_grad_enabled(True):
            yield program
    finally:
        core._set_prim_forward_enabled(False)
        core._set_prim_backward_enabled(False)
        if skips_matmul:
            core._set_prim_backward_blacklist("matmul_grad")
        paddle.set_flags(saved)
        paddle.disable_static()


def _paddle_trace(program, function, arrays, order, seeds, wrt, variant, shapes):
    """The results and the feed."""
    feed, names = {}, (f"x{i}" for i in count())

    def data(array, shape, dtype):
        feed[name := next(names)] = array
        return paddle.static.data(name, shape, dtype)

    def cotangent(step, i, result):
        value = _seed(seeds, step, i)
        shape = np.shape(value) if -1 in result.shape else result.shape
        return data(_paddle_seed(value, result, shape), result.shape, result.dtype)

    shapes = [[-1] * a.ndim for a in arrays] if shapes == "unknown" else shapes or [a.shape for a in arrays]
    x = [data(_bits(array), shape, array.dtype.name) for array, shape in zip(arrays, shapes, strict=True)]
    for i in wrt if order else ():
        x[i].stop_gradient = False
    results = _listed(function(*x))
    if variant == FORWARD:
        results = paddle.decomposition.decompose(program, results)
    grad = paddle.autograd.ir_backward.grad
    return _paddle_gradients(results, [x[i] for i in wrt], order, lambda _, *a: grad(*a), cotangent), feed


def on_paddle(function, *inputs, order=0, seeds=(), wrt=None, dtype="float64", variant="", shapes=None, rules_from=2):
    """The variant is "" for the kernels, FORWARD, STATIC, or EAGER with composite rules from the order `rules_from`.

    `shapes` declares the inputs of a static program, with -1 for an unknown size, or is "unknown" for all sizes. A
    result of unknown size needs a cotangent of its full shape.
    """
    arrays = _arrays(inputs, dtype)
    wrt = _floating(arrays, wrt)
    if variant in ("", EAGER) and shapes is None:
        return _paddle_eager(function, arrays, order, seeds, wrt, rules_from if variant else np.inf)
    with paddle_static(variant) as program:
        results, feed = _paddle_trace(program, function, arrays, order, seeds, wrt, variant, shapes)
        return [_values(result) for result in paddle.static.Executor().run(program, feed, results)]


def paddle_ops(function, *inputs, order=0, wrt=None, dtype="float64", variant=STATIC, shapes=None):
    """The names of the ops in the static program, such as "atan_grad"."""
    arrays = _arrays(inputs, dtype)
    with paddle_static(variant) as program:
        _paddle_trace(program, function, arrays, order, (), _floating(arrays, wrt), variant, shapes)
        return [op.name().removeprefix("pd_op.") for op in program.global_block().ops]


def _torch_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def _torch_derivative(function, order, seeds, wrt):
    def derivative(*x):
        x = [each.detach().requires_grad_(bool(order) and i in wrt) for i, each in enumerate(x)]
        results, targets = _listed(function(*x)), [x[i] for i in wrt]
        for step in range(order):
            again = step < order - 1
            values = [torch.tensor(_seed(seeds, step, i), dtype=y.dtype) for i, y in enumerate(results)]
            cotangents = [
                (torch.zeros_like(y) + dy).requires_grad_(again) for y, dy in zip(results, values, strict=True)
            ]
            live = [i for i, y in enumerate(results) if y.requires_grad]
            y, dy = [results[i] for i in live], [cotangents[i] for i in live]
            found = torch.autograd.grad(y, targets, dy, create_graph=again, allow_unused=True)
            results = [torch.zeros_like(x) if dx is None else dx for x, dx in zip(targets, found, strict=True)]
            targets = targets + cotangents
        return results

    return derivative


def _torch_trace(function, tensors, symbolic, table=None):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(lambda *x: function(*x), table, "symbolic" if symbolic else "real")(*tensors)


def _torch_decomposed(function, tensors, symbolic, only=""):
    def has_rule(op):
        plain = isinstance(op, torch._ops.OpOverload) and not op.is_view and not op._schema.is_mutable
        name = plain and op.overloadpacket.__name__.strip("_").removeprefix("native_")
        return plain and name not in kept and (op in called or torch.Tag.core not in op.tags)

    called = {node.target for node in _torch_trace(function, tensors, symbolic).graph.nodes if only in str(node.target)}
    kept = {*torch._prims.__all__, "clone", "copy", "to_copy", "unsafe_view", "lift", "lift_fresh_copy", "item"}
    table = {op: rule for op, rule in torch._decomp.decomposition_table.items() if has_rule(op)}
    graph = _torch_trace(function, tensors, symbolic, table)
    for node in graph.graph.nodes:
        if str(node.target).startswith("prims."):  # These have no derivative, unlike their ATen forms.
            node.target = torch.Tensor.to if "convert_element_type" in str(node.target) else node.target.impl_aten
    return torch.fx.Interpreter(graph).run


def _torch_program(function, inputs, order, seeds, wrt, dtype, variant, symbolic):
    arrays = _arrays(inputs, dtype)
    tensors = [_torch_tensor(array) for array in arrays]
    if variant == "forward":
        function = _torch_decomposed(function, tensors, symbolic)
    program = _torch_derivative(function, order, seeds, _floating(arrays, wrt))
    if variant == "backward":
        program = _torch_decomposed(program, tensors, symbolic, only="_backward")
    return program, tensors


def on_torch(function, *inputs, order=0, seeds=(), wrt=None, dtype="float64", variant="", symbolic=False):
    """The variant is "" for the kernels, or the pass to decompose: "forward" or "backward"."""
    program, tensors = _torch_program(function, inputs, order, seeds, wrt, dtype, variant, symbolic)
    results = (_torch_trace(program, tensors, True) if symbolic else program)(*tensors)
    return [(y.float() if y.dtype == torch.bfloat16 else y).numpy(force=True) for y in results]


def torch_traced(function, *inputs):
    """The decomposed forward, traced with unknown sizes."""
    return _torch_trace(*_torch_program(function, inputs, 0, (), None, "float64", "forward", True), True)


def torch_fixed_sizes(function, *inputs, order=0, wrt=None, dtype="float64", variant=""):
    """The sizes of the inputs that a trace with unknown sizes has fixed. Sizes of 0 and 1 always are."""
    program, tensors = _torch_program(function, inputs, order, (), wrt, dtype, variant, True)
    nodes = _torch_trace(program, tensors, True).graph.find_nodes(op="placeholder")
    sizes = [size for node in nodes for size in node.meta["val"].shape]
    return [int(size) for size in sizes if isinstance(size, int) or size.node.expr.is_number]


def jax_stripped(function):
    """The function without its custom_jvp and custom_vjp rules."""
    from jax.extend import core

    def strip(value):
        if isinstance(value, core.Jaxpr):
            return value.replace(eqns=[plain(equation) for equation in value.eqns])
        if isinstance(value, core.ClosedJaxpr):
            return value.replace(jaxpr=strip(value.jaxpr))
        return tuple(map(strip, value)) if type(value) is tuple else value

    def plain(equation):
        body = equation.params.get("call_jaxpr") or equation.params.get("fun_jaxpr")
        if equation.primitive.name.startswith(("custom_jvp_call", "custom_vjp_call")) and body.eqns:
            return equation.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": strip(body)})
        return equation.replace(params={key: strip(value) for key, value in equation.params.items()})

    return lambda *x: core.jaxpr_as_fun(strip(jax.make_jaxpr(function)(*x)))(*x)


def _jax_vjp(function, arity, wrt):
    """A function of the arguments and then the cotangents. Complex gradients follow PyTorch's convention."""

    def gradients(*x):
        def of_wrt(*moved):
            return _listed(function(*[moved[wrt.index(i)] if i in wrt else x[i] for i in range(arity)]))

        _, pull = jax.vjp(of_wrt, *[x[i] for i in wrt])
        return [dx.conj() for dx in pull([dy.conj() for dy in x[arity:]])]

    return gradients


def on_jax(function, *inputs, order=0, seeds=(), wrt=None, dtype="float64", shapes=None):
    """`shapes` has a text such as "n, 3" for each input, and exports the program with those unknown sizes."""
    arrays = _arrays(inputs, dtype)

    def derivative(*x):
        program, moved = function, list(_floating(arrays, wrt))
        for step in range(order):
            results = _listed(jax.eval_shape(program, *x))
            dy = [jnp.full(y.shape, np.array(_seed(seeds, step, i), y.dtype)) for i, y in enumerate(results)]
            program, moved, x = _jax_vjp(program, len(x), moved), [*moved, *range(len(x), len(x) + len(dy))], (*x, *dy)
        return _listed(program(*x))

    floats = {array.dtype.name for array in arrays if array.dtype.kind not in "iub"}
    enable_x64 = (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64
    with enable_x64(not floats or bool(floats & {"float64", "complex128"})):
        x = [jnp.asarray(array) for array in arrays]
        if shapes is not None:
            derivative = jax.export.export(jax.jit(derivative))(*jax.export.symbolic_args_specs(x, shapes)).call
        return [np.asarray(result) for result in derivative(*x)]
