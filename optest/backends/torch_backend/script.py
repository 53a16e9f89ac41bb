"""Source for a bug report: the same route with make_fx, in terms that PyTorch's maintainers know."""

from __future__ import annotations

from optest.backends.base import SEED, Request
from optest.backends.batching import GRADIENT_OF_VMAP
from optest.backends.forward import JVP, JVP_OF_JVP, JVP_OF_VJP
from optest.backends.op_names import plain_name
from optest.backends.scripts import batched_source, derivative_source
from optest.backends.torch_backend.composite import BACKWARD
from optest.backends.torch_backend.ops import COPIES

_EXCHANGE = """

def to_tensor(array):
    borrowed = array.dtype.name.startswith(("bfloat", "float8"))
    tensor = torch.empty_strided(array.shape, [step // array.itemsize for step in array.strides],
                                 dtype=getattr(torch, array.dtype.name), device={device!r})
    values = torch.from_numpy(array.astype(np.float32) if borrowed else array.copy())
    once = tuple(slice(None) if step else slice(1) for step in tensor.stride())  # a broadcast axis is written once
    tensor[once] = values[once]
    return tensor


def to_array(value):
    tensor = torch.as_tensor(value).detach()
    borrowed = str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))
    return (tensor.float() if borrowed else tensor).numpy(force=True)

"""

_VJP = """
def vjp(function, arguments, wrt, cotangents):
    nested = any(cotangent.requires_grad for cotangent in cotangents)
    x = [a.detach().requires_grad_() if i in wrt and not a.requires_grad else a for i, a in enumerate(arguments)]
    live = [(y, dy) for y, dy in zip(function(*x), cotangents) if y.requires_grad]
    if not live:
        return [torch.zeros_like(x[i]) for i in wrt]
    y, dy = zip(*live)
    gradients = torch.autograd.grad(y, [x[i] for i in wrt], dy, create_graph=nested, allow_unused=True)
    return [torch.zeros_like(x[i]) if dx is None else dx for i, dx in zip(wrt, gradients)]

"""

_FUNC = """
def of_wrt(function, arguments, wrt):
    return lambda *x: tuple(function(*[x[wrt.index(i)] if i in wrt else a for i, a in enumerate(arguments)]))

"""

_FUNC_VJP = """
def vjp(function, arguments, wrt, cotangents):
    return torch.func.vjp(of_wrt(function, arguments, wrt), *[arguments[i] for i in wrt])[1](tuple(cotangents))

"""

_FUNC_JVP = """
def jvp(function, arguments, wrt, tangents):
    return torch.func.jvp(of_wrt(function, arguments, wrt), tuple(arguments[i] for i in wrt), tuple(tangents))[1]

"""

_DUAL_JVP = """
def jvp(function, arguments, wrt, tangents):
    ad = torch.autograd.forward_ad
    with ad.dual_level():
        x = [ad.make_dual(a, tangents[wrt.index(i)]) if i in wrt else a for i, a in enumerate(arguments)]
        return [torch.zeros_like(y) if dy is None else dy.clone() for y, dy in map(ad.unpack_dual, function(*x))]

"""

_DECOMPOSED = """

def decomposed(function, tensors):
    trace = lambda table: make_fx(function, table, {mode!r})(*[tensor.detach() for tensor in tensors])
    called = {{node.target for node in trace({{}}).graph.nodes{only}}}
    kept = {{*torch._prims.__all__, *{kept}}}
    graph = trace({{
        op: rule for op, rule in torch._decomp.decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and not op.is_view and not op._schema.is_mutable
        and (op in called or torch.Tag.core not in op.tags)
        and op.overloadpacket.__name__.strip("_").removeprefix("native_") not in kept
    }})
    for node in graph.graph.nodes:
        if str(node.target).startswith("prims."):  # these have no derivative, unlike their ATen forms
            node.target = torch.Tensor.to if "convert_element_type" in str(node.target) else node.target.impl_aten
    return torch.fx.Interpreter(graph).run
"""

_EVALUATE = """

def evaluate(function, arrays):
    tensors = [to_tensor({array}) for array in arrays]
    torch.manual_seed({seed})
    return [to_array(result) for result in {program}(*tensors)]
"""


def script_source(request: Request, device: str, by_duals: bool) -> str | None:
    if request.route == "jvp" and not request.order:
        return None
    mode = "real" if request.shapes is None else "symbolic"
    decomposes = request.route == "composite" and not request.own_composite
    program, helper = "derivative(function)", ""
    if decomposes:
        backward = request.variant == BACKWARD
        kept = [*COPIES, *map(plain_name, request.blacklist)]
        helper = _DECOMPOSED.format(mode=mode, kept=kept, only=' if "_backward" in str(node.target)' * backward)
        forward = f"derivative(decomposed(function, tensors[:{request.arity}]))"
        program = f"decomposed({program}, tensors)" if backward else forward
    elif request.route == "vmap":
        program = batched_source(request, "torch.vmap")
    elif request.route == "compiled":
        compiled = f"torch.compile(op, fullgraph=True, dynamic={request.shapes is not None})"
        program = f"derivative(lambda *x: function(*x, op={compiled}))"
    elif by_duals and request.nesting == JVP_OF_VJP:
        program = f"(lambda *x: {program}(*[a.requires_grad_(a.is_floating_point() or a.is_complex()) for a in x]))"
    elif request.shapes is not None:
        program = f'make_fx({program}, tracing_mode="symbolic")(*tensors)'
    imports = "import numpy as np\nimport torch\n"
    if decomposes or "make_fx" in program:
        imports += "from torch.fx.experimental.proxy_tensor import make_fx\n"
    array = "array" if request.shapes is None else "array.copy()"
    pieces = [imports, _EXCHANGE.format(device=device), _steps(request, by_duals), derivative_source(request), helper]
    return "".join(pieces) + _EVALUATE.format(array=array, program=program, seed=SEED)


def _steps(request: Request, by_duals: bool) -> str:
    """The `vjp` and `jvp` that the derivative is made of."""
    if request.nesting:
        jvp, vjp = (_DUAL_JVP, _VJP) if by_duals else (_FUNC + _FUNC_JVP, _FUNC_VJP)
        return jvp + vjp * (request.nesting not in (JVP, JVP_OF_JVP))
    under_vmap = request.route == "vmap" and request.variant != GRADIENT_OF_VMAP
    return (_FUNC + _FUNC_VJP if under_vmap else _VJP) * bool(request.order)
