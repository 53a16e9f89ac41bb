"""The frameworks, each imported when evidence first needs it."""

from pathlib import Path

from optest import lazy_import

paddle, torch, jax, jnp = map(lazy_import, ("paddle", "torch", "jax", "jax.numpy"))


def _needs(feature, where):
    def mark(evidence):
        features = Path("/proc/cpuinfo")
        if not (features.exists() and feature in features.read_text()):
            evidence.only_where = f"on processors {where}"
        return evidence

    return mark


needs_intel = _needs("GenuineIntel", "from Intel")
needs_onednn_bfloat16 = _needs("avx512bw", "where oneDNN takes bfloat16")
needs_bfloat16_instructions = _needs("avx512_bf16", "that have instructions for bfloat16")
