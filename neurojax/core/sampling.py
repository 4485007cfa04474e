"""Spike counts drawn with history and coupling fed back."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key


def coupled_poisson(
    key: Key[Array, ""],
    drive: Float[Array, "time neuron"],
    kernel: Float[Array, "lag function"],
    weights: Float[Array, "target source function"],
) -> Float[Array, "time neuron"]:
    """Counts whose log mean is `drive` plus the filtered past of every neuron, from lag 1.

    The diagonal of `weights` is each neuron's own history. The past is empty at the start.
    """

    def step(past: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        key, drive = inputs
        feedback = jnp.einsum("tsf,sf->t", weights, past.T @ kernel)
        counts = jax.random.poisson(key, jnp.exp(drive + feedback)).astype(past.dtype)
        return jnp.concatenate([counts[None], past[:-1]]), counts

    past = jnp.zeros_like(drive, shape=(len(kernel), drive.shape[1]))
    return jax.lax.scan(step, past, (jax.random.split(key, len(drive)), drive))[1]
