"""The frameworks, each imported when evidence first needs it."""

from pathlib import Path

from optest import lazy_import

paddle, torch, jax, jnp = map(lazy_import, ("paddle", "torch", "jax", "jax.numpy"))


def needs_onednn_bfloat16(evidence):
    features = Path("/proc/cpuinfo")
    if not (features.exists() and "avx512_bf16" in features.read_text()):
        evidence.only_where = "on processors where oneDNN takes bfloat16"
    return evidence
