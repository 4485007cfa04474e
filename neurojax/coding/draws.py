"""A code's responses drawn on the host, where counts come several times as fast as in JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from neurojax.coding import stimuli
from neurojax.coding.code import Code
from neurojax.fitting.device import exact_arithmetic
from neurojax.simulation import independent

Draw = Callable[[np.random.Generator, int], np.ndarray]


class Samplers:
    """For each of some stimuli, a function that draws `(repeat, neuron)` responses."""

    def __init__(self, code: Code) -> None:
        self._code, self._factor = code, np.zeros(0)

    def at(self, points: np.ndarray) -> list[Draw]:
        with exact_arithmetic():
            means, variances = jax.device_get(stimuli.moments(self._code, points))
            correlated = len(stimuli.noise_shape(self._code, points)) == 2
        stimuli.check(stimuli.is_valid(self._code, means, variances), points)
        if not self._code.gaussian:
            if means.max() > 1e12:
                raise ValueError(f"A count of {means.max():.3g} is expected. Check the rates.")
            return [partial(_counts, mean.clip(0), self._code.dispersion) for mean in means]
        roots = map(self._root, points) if correlated else np.sqrt(variances.clip(0))
        return [partial(_normal, *pair) for pair in zip(means, roots, strict=True)]

    def _root(self, x: np.ndarray) -> Float[np.ndarray, "neuron neuron"]:
        if callable(self._code.covariance) or not self._factor.size:
            with exact_arithmetic():
                values, vectors = np.linalg.eigh(np.asarray(_noise(self._code, np.asarray(x))))
            stimuli.check(values[0] >= -1e-9 * values[-1], x[None])
            self._factor = (vectors * np.sqrt(values.clip(0))).T
        return self._factor


_noise = eqx.filter_jit(Code.noise)


def _normal(mean: np.ndarray, root: np.ndarray, rng: np.random.Generator, n: int) -> np.ndarray:
    white = rng.standard_normal((n, len(mean)))
    return mean + (white @ root if root.ndim == 2 else white * root)


def _counts(mean: np.ndarray, dispersion: Any, rng: np.random.Generator, n: int) -> np.ndarray:
    return independent.counts(mean, dispersion, rng, (n, len(mean)))
