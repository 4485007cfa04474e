"""The law of the Kolmogorov-Smirnov statistic, when the model's parameters were estimated.

Estimation changes the empirical process by a Gaussian term (Durbin), which is known from each
spike's marks: the derivatives of its log intensity in the parameters. The statistic's mean and
spread then come from fixed draws of that process, and Kolmogorov's law is moved to match them.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

_CELLS, _DRAWS = 48, 1500
_MEAN = np.sqrt(np.pi / 2) * np.log(2)  # of Kolmogorov's law
_LEAST = 12  # intervals, to measure marks on


class Null(NamedTuple):
    """`offset + slope * x` has Kolmogorov's law, for `x` about `sqrt(n)` times the statistic."""

    offset: Float[np.ndarray, " *neuron"]
    slope: Float[np.ndarray, " *neuron"]

    def p_value(self, ks: np.ndarray, n: np.ndarray) -> Float[np.ndarray, " neuron"]:
        """Of statistics from `n` intervals."""
        scale, shift = _finite(n)
        return special.kolmogorov(self.offset + self.slope * (scale * ks + shift))

    def critical(self, level: float, n: np.ndarray) -> Float[np.ndarray, " neuron"]:
        """The statistic that the true model stays under with this chance."""
        scale, shift = _finite(n)
        return ((special.kolmogi(1 - level) - self.offset) / self.slope - shift) / scale


def _finite(n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vrbik's correction for a finite sample, as a scale and a shift."""
    root = np.sqrt(np.where(n > 0, n, np.nan))
    return root + 1 / (4 * root), 1 / (6 * root) - 1 / (4 * root**2)


def null(
    marks: Float[np.ndarray, "interval parameter"],
    known: Float[np.ndarray, "parameter parameter"],
    effect: float,
) -> tuple[float, float]:
    """One neuron's `Null`.

    Args:
        marks: Of some or all of its intervals, from the shortest in rescaled time to the longest.
        known: What else tells of the parameters, such as a penalty, against those intervals.
        effect: -1 if they were estimated on these intervals. If on others, the ratio of these to
            those.
    """
    n = len(marks)
    if not effect or n < _LEAST:
        return 0.0, 1.0
    if marks.shape[1] == 1 and not known.any() and not np.ptp(marks):
        return _for_constant(float(f"{effect:.2g}"))
    sizes = np.sqrt(np.sum(marks**2, axis=0)).clip(1e-150)
    information = (marks.T @ marks + known * abs(effect)) / sizes / sizes[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(information))
    whitener = vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8]) / sizes[:, None]
    whitened = np.nan_to_num(marks @ whitener)
    # Sums over cells of equal probability, which may share an interval.
    place, share = np.divmod(np.arange(_CELLS + 1) * n / _CELLS, 1)
    place = place.astype(int)
    totals = np.cumsum(np.vstack([0 * whitened[:1], whitened]), axis=0)[place]
    cells = np.diff(totals + share[:, None] * whitened[place.clip(max=n - 1)], axis=0)
    # So many parameters would explain this share of any process by chance.
    chance = max(np.sum(whitened**2) - 1, 0) / n
    return _matched(cells * np.sqrt(_CELLS / n), effect, 1 + effect * min(chance, 0.5))


@cache
def _for_constant(effect: float) -> tuple[float, float]:
    return _matched(np.full((_CELLS, 1), _CELLS**-0.5), effect, 1)


def _matched(cells: np.ndarray, effect: float, inflation: float) -> tuple[float, float]:
    """For increments of covariance `(1 + effect * cells @ cells.T) / inflation`."""
    draws, bridge, paths, plain = _draws()
    axes, sizes, _ = np.linalg.svd(cells, full_matrices=False)
    change = axes * (np.sqrt((1 + effect * sizes**2).clip(0)) - 1)
    paths = paths + (bridge @ change).astype(np.float32) @ (axes.T.astype(np.float32) @ draws)
    greatest = np.abs(paths).max(axis=0)
    # What the grid misses of the supremum is as for a plain bridge.
    mean = (greatest.mean() + _MEAN - plain[0]) / np.sqrt(inflation)
    slope = plain[1] / greatest.std() * np.sqrt(inflation)
    return float(_MEAN - slope * mean), float(slope)


@cache
def _draws() -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, float]]:
    """Increments; what makes Brownian bridges of them; the bridges; their maxima's moments."""
    draws = np.random.default_rng(0).standard_normal((_CELLS, _DRAWS))
    draws = np.linalg.solve(np.linalg.cholesky(draws @ draws.T / _DRAWS), draws).astype(np.float32)
    left = 1 - np.arange(_CELLS + 1) / _CELLS
    steps = np.sqrt(_CELLS * left[:-1] * left[1:].clip(1e-9))
    bridge = np.tri(_CELLS) * left[1:, None] / steps
    paths = bridge.astype(np.float32) @ draws
    greatest = np.abs(paths).max(axis=0)
    return draws, bridge, paths, (greatest.mean(), greatest.std())
