"""The frameworks, each imported when evidence first needs it."""

from optest import lazy_import

paddle, torch, jax, jnp = map(lazy_import, ("paddle", "torch", "jax", "jax.numpy"))
