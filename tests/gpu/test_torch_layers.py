"""PyTorch's fused kernels in bfloat16, at the sizes of a language model."""

import subprocess
import sys

import pytest

import optest

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

HIDDEN, INNER, WORDS, HEAD = 4096, 11008, 32000, 64


def leaf(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True)


def rms_norm(tokens):
    def reference(x, w):
        return w * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    return lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), reference, (leaf(tokens, HIDDEN), leaf(HIDDEN))


def layer_norm(tokens):
    def reference(x, w, b):
        centred = x - x.mean(-1, keepdim=True)
        return centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * w + b

    return lambda x, w, b: F.layer_norm(x, w.shape, w, b), reference, (leaf(tokens, HIDDEN), leaf(HIDDEN), leaf(HIDDEN))


def swiglu(tokens):
    return lambda a, b: F.silu(a) * b, lambda a, b: a * a.sigmoid() * b, (leaf(tokens, INNER), leaf(tokens, INNER))


def cross_entropy(tokens):
    def reference(logits, target):
        return (logits.logsumexp(-1) - logits.gather(1, target[:, None])[:, 0]).mean()

    return F.cross_entropy, reference, (leaf(tokens, WORDS), torch.randint(WORDS, (tokens,), device="cuda"))


def packed(x):
    """FlashAttention needs an aligned address too, which `contiguous` does not give."""
    return x.clone(memory_format=torch.contiguous_format)


def flash_attention(tokens):
    def kernel(q, k, v):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(*map(packed, (q, k, v)), is_causal=True)

    def reference(q, k, v):
        later = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).triu(1)
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(later, -torch.inf).softmax(-1) @ v

    return kernel, reference, tuple(leaf(1, 8, tokens, HEAD) for _ in "qkv")


LAYERS = {rms_norm: 2048, layer_norm: 2048, swiglu: 512, cross_entropy: 256, flash_attention: 1024}


def planted(function):
    """The last element of the first gradient is too large by a quarter of the largest."""

    def spoil(gradient):
        gradient = gradient.clone()
        gradient[(-1,) * gradient.ndim] += gradient.abs().max() / 4
        return gradient

    def with_fault(first, *others):
        if first.requires_grad:
            first = first.view_as(first)
            first.register_hook(spoil)
        return function(first, *others)

    return with_fault


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_right_layer_passes(layer):
    kernel, reference, args = layer(LAYERS[layer])
    records = optest.check(kernel, args, reference=reference, probes=False)
    assert {(record.status, record.device) for record in records} == {("passed", "cuda:0")}


@pytest.mark.parametrize("layer", LAYERS)
def test_one_wrong_element_is_named(layer, wrong_element):
    kernel, reference, args = layer(LAYERS[layer])
    with pytest.raises(optest.CheckError) as caught:
        optest.check(planted(kernel), args, reference=reference, probes=False)
    assert wrong_element(caught.value) == (1, tuple(size - 1 for size in args[0].shape))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_right_layer_passes_the_probes(layer):
    kernel, reference, args = layer(LAYERS[layer] // 4)
    records = optest.check(kernel, args, reference=reference)
    assert len({record.probe for record in records if record.status == "passed"}) > 5


MISALIGNED = """
import torch, optest
q, k, v = (torch.randn(1, 2, 64, 64, dtype=torch.bfloat16, device="cuda") for _ in "qkv")
with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
    optest.check(
        lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v),
        (q, k, v),
        reference=lambda q, k, v: (q @ k.mT / 8).softmax(-1) @ v,
        order=0,
        probes=["unaligned", "broadcast"],
    )
"""


def test_an_error_that_spoils_the_device_names_its_probe(tmp_path):
    (script := tmp_path / "misaligned.py").write_text(MISALIGNED, encoding="utf-8")
    output = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert all(
        text in output for text in ("CheckError", "probe: unaligned", "misaligned address", "nothing further")
    ), output
