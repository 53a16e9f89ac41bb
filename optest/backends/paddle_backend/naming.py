"""The names of the composite routes, and of the ops that a check judges."""

from __future__ import annotations

from collections.abc import Iterable

from optest.backends.base import Request

FORWARD, STATIC, EAGER = "decomposed-forward", "static-gradient", "eager-gradient"
# The kernels in a static program. It is not among the variants that a case gets unasked.
PROGRAM = "static-program"
_SUFFIXES = ("", "_grad", "_double_grad", "_triple_grad")

# What Python APIs put around an op to make its constants and arrange its arguments and results.
_CONSTANTS = frozenset({"data", "full", "full_int_array", "assign_value", "shape", "shape64", "parameter"})
_STRUCTURE = ("builtin.", "cf.")
_CUSTOM = ("custom_op.", "py_func", "pylayer")
_GLUE = frozenset(
    {"assign", "cast", "scale", "full_like", "full_with_tensor", "numel"}
    | {"reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose", "slice", "stack", "concat"}
)

# What Paddle's composite rules may be written in. Its wheel has no list; this follows primitive.yaml in its source.
PRIMITIVES = frozenset(
    """
    abs acos acosh add angle argmax argmin argsort as_complex as_real as_strided asin asinh assign assign_out atan atanh
    bernoulli bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil complex concat conj cos cosh cummax cummin
    cumprod cumsum diag_embed diagonal digamma dirichlet divide einsum elementwise_pow empty equal erf erfinv exp expand
    expm1 flip floor fmax fmin frac full_with_tensor gather gather_nd gaussian greater_equal greater_than imag isfinite
    isinf isnan kron kthvalue less_equal less_than lgamma linspace log log1p logcumsumexp logit logspace logsumexp
    masked_select matmul max maximum min minimum multiply not_equal pad poisson pow prod put_along_axis randint real
    reduce_as remainder repeat_interleave reshape roll round rsqrt scale scatter scatter_nd scatter_nd_add searchsorted
    sigmoid sign sin sinh slice sort split sqrt squeeze subtract sum take_along_axis tan tanh tile topk transpose
    tril_indices triu_indices trunc unbind uniform unique_consecutive unsqueeze where
    """.split()
)


def plain(name: str) -> str:
    """An op's name without its dialect or the mark of its in-place form."""
    return name.removeprefix("pd_op.").rstrip("_")


def at_order(op: str, order: int) -> str:
    return op + _SUFFIXES[min(order, len(_SUFFIXES) - 1)]


def blacklist_of(request: Request) -> frozenset[str]:
    return frozenset(map(plain, request.blacklist))


def computing(traced: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(traced) if name not in _CONSTANTS and not name.startswith(_STRUCTURE)]


def judged(op: str, traced: Iterable[str]) -> list[str]:
    """Which of the traced ops a case named `op` is about.

    That is the op of that name; or those that share its words, as `elementwise_pow` does with `pow`; or all but glue.
    """
    names = computing(traced)
    if plain(op) in names:
        return [plain(op)]
    if custom := [name for name in names if name.startswith(_CUSTOM)]:
        return custom
    # Glue is only the subject where there is nothing else.
    names = [name for name in names if name not in _GLUE] or names
    words = set(op.lower().split("_"))
    return [name for name in names if words <= set(name.split("_")) or set(name.split("_")) <= words] or names


def stand_in(op: str, ops: list[str]) -> str:
    """End a proof that is about other ops than the one the case names."""
    return "" if plain(op) in ops else f" The function calls no op named {op}."


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "the function"
