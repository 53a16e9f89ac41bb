"""The errors by which PyTorch says that it does not offer something. Any other error fails a check."""

from __future__ import annotations

from optest.backends.framework import Refusals

_DTYPE = r"(?:half|b?float(?:16|32|64|8\w*)?|double|complex\w*|bool\w*|integ\w+|u?int\d*|long|byte|char|short)"
REFUSALS = Refusals(
    "PyTorch",
    packages=("torch",),
    rule_callers=("_engine_run_backward",),
    of_dtype=[
        r"not implemented for '\w+'",
        rf"(?:not (?:yet |currently )?(?:implemented|supported)) (?:for|on|with) (?:torch\.)?{_DTYPE}\b",
        rf"(?:does not|doesn't) support (?:torch\.)?{_DTYPE}\b",
        rf"\b{_DTYPE}(?: \w+)? (?:is|are) (?:currently )?not (?:yet )?supported",
        rf"unsupported (?:input )?dtype:? '?(?:torch\.)?{_DTYPE}\b",
        r"low precision dtypes not supported",
        r"only supports floating[- ]point dtypes",
    ],
    of_route=[
        r"could not run '[^']+' with arguments from the '\w+' backend",
        r"not currently implemented for the \w+ device",
        r"derivative for .+ is not implemented",
        r"does not support automatic differentiation for outputs with complex dtype",
        r"no autograd formula was registered",
        r"must implement either the backward or vjp method",
        r"marked with @once_differentiable",
        r"(?:does not (?:currently )?support|is unsupported for) double backward",
        r"double backward is unsupported",
        r"does not support 3rd\+ order derivatives",
        r"trying to use forward AD with .+ that does not support it",
        r"must implement the jvp function",
        r"must override the setup_context",
        r"does not have vmap support",
        r"batching rule not implemented for \S+ (?:we could not generate|the fallback path doesn't work on out)",
        r"vmap: (?:we do not support batching|called random operation)",
        r"vmap: it looks like you're (?:either|calling|attempting)",
        r"the fallback path does not support vmap over dims of size 0",
        r"batch norm got a batched tensor",
        r"cannot access storage of \w*(?:Batched|Wrapper)",
        r"vmap: (?:we do not yet support|NYI|attempted to vmap over .+ we cannot support)",
        r"cannot access data pointer of tensor that doesn't have storage",
    ],
)
