"""Strengths that maximize the Laplace approximation to each neuron's marginal likelihood.

Near the present weights the log-likelihood is a parabola. In a basis where a term's penalty is the
identity and its curvature is diagonal, with the other weights integrated out, the evidence is then
a sum of simple functions of the strength, whose maximum is found without reading the data.

Real recordings drift and burst, so they hold less evidence than their likelihood claims. The
likelihood is therefore tempered by how much more the gradient varies between long blocks of time
than the model allows. Where the model is right, that factor is one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from neurojax.core.metric import Pencil

_WEAKEST, _STRONGEST = 1e-3, 100.0  # against the unit strength; and against the greatest curvature
_LONGEST_FALL = 30.0  # in one round, since the parabola holds only near by
_SPREAD = 0.7  # of the log strength, about the usual one
_NEGLIGIBLE = 1e-10


class Spectrum(NamedTuple):
    """In each direction, the log-likelihood is `pull * a - curvature * a² / 2`."""

    pull: Float[np.ndarray, "task direction"]
    curvature: Float[np.ndarray, "task direction"]
    position: Float[np.ndarray, "task direction"]  # the present `a`
    noise: Float[np.ndarray, "task block direction"]  # whose sum of squares is the pull's variance


def own_spectrum(
    hessians: Float[np.ndarray, "task focus focus"],
    gradients: Float[np.ndarray, "task focus"],
    noise: Float[np.ndarray, "task block focus"],
    weights: Float[np.ndarray, "task focus"],
    free: Bool[np.ndarray, "task focus"],
    where: slice,
    penalty: Float[np.ndarray, "term term"],
    strengths: Float[np.ndarray, " task"],
) -> Spectrum:
    """From each task's own Hessian and gradient of the objective. `penalty` has a strength of 1."""
    values, vectors = np.linalg.eigh(penalty)
    kept = values > _NEGLIGIBLE * values[-1]
    root = np.zeros((weights.shape[1], kept.sum()))
    root[where] = vectors[:, kept] * np.sqrt(values[kept])
    diagonal = np.diagonal(hessians, axis1=1, axis2=2)
    scale = (free * np.maximum(diagonal, 1e-300) ** -0.5)[..., None]
    unit = hessians * scale * scale.swapaxes(1, 2)
    np.einsum("tii->ti", unit)[:] = 1 + _NEGLIGIBLE
    solved = scale * np.linalg.solve(unit, scale * root)
    variances, axes = np.linalg.eigh(root.T @ solved)
    position = weights @ root
    optimum = position - np.einsum("tf,tfd->td", gradients, solved)
    live = variances > _NEGLIGIBLE * variances[:, -1:]
    precisions = live / np.where(live, variances, 1)
    optimum, position = (live * np.einsum("td,tde->te", x, axes) for x in (optimum, position))
    curvature = np.maximum(precisions - strengths[:, None], 0)
    return Spectrum(
        optimum * precisions, curvature, position, noise @ solved @ axes * precisions[:, None]
    )


def shared_spectrum(
    pencil: Pencil,
    curvatures: Float[np.ndarray, " task"],
    gradients: Float[np.ndarray, "task column"],
    noise: Float[np.ndarray, "task block column"],
    pulls: Float[np.ndarray, "task column"],
    strengths: Float[np.ndarray, " task"],
) -> Spectrum:
    """With the shared metric for the Hessian. `pulls` is the penalty's part of `gradients`."""
    kept = pencil.penalty > _NEGLIGIBLE * pencil.penalty.max()
    vectors = pencil.vectors[:, kept] / np.sqrt(pencil.penalty[kept])
    curvature = curvatures[:, None] * (pencil.gram[kept] / pencil.penalty[kept])
    position = pulls @ vectors / strengths[:, None]
    pull = (curvature + strengths[:, None]) * position - gradients @ vectors
    return Spectrum(pull, curvature, position, np.tensordot(noise, vectors, 1))


def overdispersion(
    spectrum: Spectrum, strengths: Float[np.ndarray, " task"]
) -> Float[np.ndarray, " task"]:
    """The pull's variance over the model's, less the part that may be chance; at least one."""
    stiffness = spectrum.curvature + strengths[:, None]
    shares = spectrum.curvature / stiffness
    seen = np.sum(spectrum.noise**2 / stiffness[:, None], axis=(1, 2))
    chance = np.sqrt(2 * np.sum(shares**2, axis=1) / (spectrum.noise.shape[1] - 1))
    return np.maximum(seen / (shares.sum(axis=1) + 2 * chance + _NEGLIGIBLE), 1)


def best_strengths(
    spectrum: Spectrum,
    present: Float[np.ndarray, " task"],
    unit: Float[np.ndarray, " task"],
    usual: Float[np.ndarray, " task"] | None,
) -> tuple[Float[np.ndarray, " task"], Float[np.ndarray, " task"]]:
    """The strengths; and by how many nats the log-likelihood moves on the way to their optimum.

    The weights' prior deviation has itself an exponential prior, whose mean is that of the `unit`
    strength. It decides for a neuron with very few spikes, whose evidence is flat. A `usual`
    strength adds a log-normal prior about it.
    """
    squares, curvature = spectrum.pull**2, spectrum.curvature
    squares /= overdispersion(spectrum, present)[:, None]
    low = np.log(np.maximum(_WEAKEST * unit, present / _LONGEST_FALL))
    high = np.maximum(np.log(_STRONGEST * np.maximum(curvature.max(axis=1, initial=0), unit)), low)

    centre, weight = (0, 0) if usual is None else (np.log(usual), _SPREAD**-2)

    def evidence(level: np.ndarray) -> np.ndarray:
        strength = np.exp(level)[:, None]
        terms = squares / (curvature + strength) - np.log1p(curvature / strength)
        return (terms.sum(axis=1) - weight * (level - centre) ** 2) / 2 - np.sqrt(
            unit / strength[:, 0]
        )

    grid, spacing = np.linspace(low, high, 12, retstep=True)
    level = np.choose(np.argmax([evidence(level) for level in grid], axis=0), grid)
    for _ in range(6):
        strength = np.exp(level)[:, None]
        shrunk, prior = strength / (curvature + strength), np.sqrt(unit / strength[:, 0])
        fit = squares * shrunk**2 / strength
        slope = np.sum(1 - shrunk - fit, axis=1) + prior - 2 * weight * (level - centre)
        bend = (
            np.sum(shrunk * (1 - shrunk) + fit * (1 - 2 * shrunk), axis=1) + prior / 2 + 2 * weight
        )
        step = slope / np.maximum(bend, 2 * np.abs(slope) / (spacing + 1e-9) + 1e-300)
        level = np.clip(level + step, low, high)
    stiffness = curvature + present[:, None]
    unfitted = np.sum((spectrum.pull - stiffness * spectrum.position) ** 2 / stiffness, axis=1) / 2
    return np.exp(level), np.abs(level - np.log(present)) * np.sum(fit * shrunk, axis=1) + unfitted
