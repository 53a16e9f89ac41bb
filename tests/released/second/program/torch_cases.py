import torch

import optest


def test_a_module():
    torch.manual_seed(0)
    x = torch.randn(3, 4, requires_grad=True)
    optest.check(torch.nn.Linear(4, 2), x, probes=False, name="linear")


def test_routes():
    torch.manual_seed(0)
    x, gate = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
    optest.check(
        lambda x, gate: x * torch.nn.functional.silu(gate),
        (x, gate),
        reference=lambda x, gate: x * gate * gate.sigmoid(),
        routes=("jvp", "vmap"),
        probes=False,
        name="swiglu",
    )


class TestMyRelu(optest.OpTest):
    opinfo = "nn.functional.relu"
    python_api = {"torch": lambda x: torch.where(x <= 0, 0, x)}
    dtypes = ("float32",)
