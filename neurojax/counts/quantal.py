"""Quantal release: each response is the sum of a Poisson number of Gaussian quanta, plus noise."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key
from numpy.typing import ArrayLike

from neurojax.core import likelihoods
from neurojax.counts.distributions import evaluate
from neurojax.counts.maximum import in_blocks, maximize
from neurojax.data.checks import not_negative, numbers
from neurojax.describe.grids import ratio
from neurojax.fitting.device import compiled
from neurojax.messages import listing, warn
from neurojax.model.binding import power_of_two
from neurojax.table import Table
from neurojax.tabular import Summary, tabulate, with_errors

_MOST_QUANTA = 1024
_SKETCH = 512  # the amplitudes, evenly spaced in rank, on which the maxima are sought
_PEAKS, _SMOOTH = 5, np.array([0.9, 0.7, 0.4])  # starts: from the scan, and sizes from the moments
_FEW_FAILURES = 10
_SHARES = np.linspace(0.05, 1.05, 11)  # of a peak's width: the noises to take a profile at


class Quantal(eqx.Module):
    """`k` quanta give a mean of `k size`, and a variance of `noise² + k spread²`.

    Each parameter is a number, or `(*synapse,)`. The deviations are in the unit of `size`.

    Args:
        size: The mean amplitude of one quantum, in any unit and of either sign.
        content: The mean number of quanta.
        spread: The standard deviation of one quantum.
        noise: That of the recording. With none, a failure is exactly 0.
    """

    size: Any
    content: Any
    spread: Any
    noise: Any

    def __init__(
        self, size: ArrayLike, content: ArrayLike, spread: ArrayLike, noise: ArrayLike = 0
    ) -> None:
        self.size, self.content = numbers(size, "size"), not_negative(content, "content")
        self.spread, self.noise = not_negative(spread, "spread"), not_negative(noise, "noise")

    def log_density(self, amplitude: ArrayLike, most: int | None = None) -> Any:
        """In nats, shaped as `amplitude` and the parameters broadcast.

        With no noise, at 0 it is the log of the chance of a failure.

        Args:
            most: The terms to sum. The default suits `content`, or is 128 if that is traced.
        """
        if most is None and isinstance(self.content, np.ndarray):
            most = int(_terms(np.nan_to_num(self.content).max()))
        if (most := most or 128) > 16 * _MOST_QUANTA:
            raise ValueError(f"{most:,} quanta are too many to sum over. Use a Gaussian.")
        return evaluate(Quantal._log_density, self, numbers(amplitude, "amplitude"), most)[()]

    def sample(self, key: Key[Array, ""], size: int | tuple[int, ...] = ()) -> Any:
        """Amplitudes, of a shape that `size` and the parameters broadcast to."""
        shape = np.broadcast_shapes(size, *map(np.shape, jax.tree.leaves(self)))
        return evaluate(Quantal._draw, self, key, shape)

    def _log_density(self, x: Array, most: int) -> Array:
        size, content, spread, noise = (each[..., None] for each in jax.tree.leaves(self))
        return _mixture(x, size, jnp.log(content), spread**2, noise**2, noise == 0, most)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        first, second = jax.random.split(key)
        k = jax.random.poisson(first, self.content, shape)
        deviation = jnp.sqrt(self.noise**2 + k * self.spread**2)
        return k * self.size + deviation * jax.random.normal(second, shape)


@dataclass(frozen=True, eq=False, repr=False)
class QuantalFit(Summary):
    """One value for each synapse, in the unit of the amplitudes; NaN where there is no fit."""

    distribution: Quantal
    _errors: dict[str, Any]
    _log_likelihood: Any

    @property
    def params(self) -> dict[str, Float[Any, " *synapse"]]:
        """Those of `Quantal`, by name."""
        return {each.name: 1.0 * getattr(self.distribution, each.name) for each in fields(Quantal)}

    def standard_errors(self) -> dict[str, Any]:
        """Like `params`, from the observed information.

        They are widened where another maximum is nearly as high; and those of the spread and the
        noise by the profile likelihood, where under ten failures are expected.
        """
        return dict(self._errors)

    def log_likelihood(self) -> Float[Any, " *synapse"]:
        """In nats, as a density in the unit of the amplitudes."""
        return 1.0 * self._log_likelihood

    def density(self, amplitude: ArrayLike) -> Float[np.ndarray, "*synapse point"]:
        """Each synapse's, at some amplitudes."""
        columns = jax.tree.map(lambda values: values[..., None], self.distribution)
        return np.exp(columns.log_density(np.ravel(amplitude)))

    def table(self) -> Table:
        """A row for each synapse: the parameters, with their errors."""
        return tabulate([], with_errors(self.params, self._errors))


def fit_quantal(amplitudes: ArrayLike, *, noise: ArrayLike | None = None) -> QuantalFit:
    """Fit `Quantal` by maximum likelihood, from the best of a scan over quantal sizes.

    Args:
        amplitudes: `(trial, *synapse)`, from baseline, with failures included and NaN for a missing
            trial. Failures may be as measured, or set to exactly 0.
        noise: The standard deviation of the baseline, if it was measured. Otherwise it is fitted.
    """
    given = numbers(amplitudes, "amplitudes")
    if not given.ndim or len(given) < 10 or not given.size:
        raise ValueError(f"Give 10 or more trials, as (trial, *synapse); got {given.shape}.")
    shape, x = given.shape[1:], given.reshape(len(given), -1).T
    n = (x == x).sum(axis=1)
    known = np.broadcast_to(
        not_negative(np.nan if noise is None else noise, "noise"), shape
    ).ravel()
    mean = ratio(np.nansum(x, axis=1), n)
    variance = ratio(np.nansum((x - mean[:, None]) ** 2, axis=1), n)
    usable = (n >= 10) & (n * mean**2 > 9 * variance) & (variance > 1e-12 * mean**2)
    if (usable & (known**2 > 4 * variance)).any():
        raise ValueError("noise is far above the amplitudes' own deviation. Give it in their unit.")
    # In units of the variance over the mean, a quantum is positive, and about 1 or less.
    unit = variance / np.where(usable, mean, np.nan)
    x, mean, known = np.sort(x / unit[:, None], axis=1), mean / unit, known / np.abs(unit)
    terms = _terms(mean)
    results = np.full((len(x), 9), np.nan)
    pending = usable & (terms <= _MOST_QUANTA)
    for _ in range(3):
        for most in np.unique(terms[pending]):
            group = pending & (terms == most)
            results[group] = _fit(int(most), *(each[group] for each in (x, n, mean, known, unit)))
        # A sum that was cut too short holds the content down, so it is tried again with more.
        cut = _terms(results[:, 1], reach=5) > terms
        results[cut], terms = np.nan, terms * 2**cut
        pending = cut & (terms <= _MOST_QUANTA)
    if (failed := np.isnan(results[:, 0])).any():
        warn(
            f"Synapses {listing(np.flatnonzero(failed))} show no quanta, and get NaN: they have "
            "under 10 trials, a mean within 3 standard errors of 0, or no sign of steps. Subtract "
            "the baseline, and pass noise= if it was measured."
        )
    columns, names = results.T.reshape(9, *shape), (each.name for each in fields(Quantal))
    return QuantalFit(
        Quantal(*columns[:4]), dict(zip(names, columns[4:8], strict=True)), columns[8]
    )


def _terms(content: Any, reach: float = 9) -> Any:
    """A power of two of quanta that holds nearly all of the Poisson's mass."""
    return 2 ** np.ceil(np.log2(np.maximum(content + reach * (np.sqrt(content) + 0.8), 16)))


def _as_recorded(x: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From sorted amplitudes: whether failures were set to 0, and the digitizer's step, or 0."""
    gaps = np.diff(x)
    digitized = ((gaps == 0) & (x[:, 1:] != 0)).sum(axis=1) > (x == x).sum(axis=1) / 20
    scored = (x == 0).sum(axis=1) > (x < 0).sum(axis=1).clip(1)
    step = np.where(digitized, gaps.min(axis=1, where=gaps > 1e-6, initial=1), 0)
    return (scored & ~digitized) | (noise == 0), step


def _fit(
    most: int, x: Float[np.ndarray, "synapse trial"], n: Any, mean: Any, noise: Any, unit: Any
) -> Float[np.ndarray, "synapse 9"]:
    """From sorted amplitudes: the four parameters, their errors, and the log-likelihood."""
    scored, step = _as_recorded(x, noise)
    x, noise = np.where(scored[:, None], x.clip(0), x), np.where(scored, 0, noise)
    floor = np.maximum(step / 2, 1e-4)  # or the digitizer's steps would pass for quanta

    def sketch(size: int) -> tuple[np.ndarray, ...]:
        every, places = np.maximum(n / size, 1)[:, None], np.arange(size) + 0.5
        ranks = (places * every).astype(int)
        kept = np.take_along_axis(x, np.minimum(ranks, n[:, None] - 1), 1)
        return kept, every * (ranks < n[:, None]), scored, floor

    data = sketch(min(_SKETCH, power_of_two(max(x.shape[1], 128))))
    starts = in_blocks(lambda i: _starts(most, mean[i], *(x[i] for x in data)), len(x), 1)
    held = np.sqrt(np.maximum(noise**2 - floor**2, 0))[:, None]
    starts[..., 3] = np.where(np.isnan(held), starts[..., 3], held)
    free = np.column_stack([np.ones((len(x), 3), dtype=bool), np.isnan(noise)])
    found = final = maximize(_likelihood_of(most), starts, free, data, block=1)
    if x.shape[1] > _SKETCH:
        start = np.nan_to_num(found.best(found.point))[:, None]
        final = maximize(_likelihood_of(most), start, free, sketch(power_of_two(x.shape[1])), 1)

    def natural(points: np.ndarray) -> np.ndarray:
        return np.concatenate([np.exp(points[..., :2]), np.abs(points[..., 2:])], axis=-1)

    values, variances = natural(final.best(final.point)), final.best(final.covariance)
    variances = np.diagonal(variances, axis1=1, axis2=2) * np.where([1, 1, 0, 0], values, 1) ** 2
    # Each distinct maximum counts once, by its likelihood and by its width in the size.
    sizes, widths = found.point[..., 0], np.sqrt(found.covariance[..., 0, 0])
    copies = (np.abs(sizes[:, None] - sizes[..., None]) < 1e-4).sum(axis=1)
    variances = variances + found.doubt(natural(found.point), ratio(widths.clip(max=1), copies))
    if (rare := free[:, 3] & (n * np.exp(-values[:, 1]) < _FEW_FAILURES)).any():
        errors = _profile_errors(most, values[rare], tuple(each[rare] for each in data))
        variances[rare, 2:] = np.fmax(variances[rare, 2:], errors**2)
    values[:, 3] = np.where(free[:, 3], np.hypot(values[:, 3], floor), noise)
    units = np.column_stack([unit, np.ones_like(unit), np.abs(unit), np.abs(unit)])
    total = final.best(final.log_likelihood)
    total -= (n - scored * (x == 0).sum(axis=1)) * np.log(np.abs(unit))
    return np.column_stack([values * units, np.sqrt(variances) * np.abs(units), total])


def _profile_errors(
    most: int, values: Float[np.ndarray, "synapse 4"], data: tuple
) -> Float[np.ndarray, "synapse 2"]:
    """Of the spread and the noise: two of them reach both ends of the noise's profile interval.

    Only failures tell noise from spread. With few, the likelihood is far from a parabola.
    """
    size, content, spread, noise = values.T[..., None]
    width = np.sqrt(noise**2 + content * spread**2)  # of a usual peak, which the data do show
    tried = np.hstack([noise, _SHARES * width])
    rest = np.sqrt(np.maximum(width**2 - tried**2, 0.01 * width**2) / content)
    starts = np.stack(np.broadcast_arrays(np.log(size), np.log(content), rest, tried), axis=-1)
    free = np.tile([True, True, True, False], (len(values), 1))
    found = maximize(_likelihood_of(most), starts, free, data, block=1)
    drop = np.nan_to_num(found.best(found.log_likelihood))[:, None] - found.log_likelihood
    apart = abs(abs(found.point[..., 2:]) - values[:, None, 2:]) * (drop < 4)[..., None]
    return np.fmax.reduce(apart / np.sqrt(2 * drop.clip(2))[..., None], axis=1)


def _mixture(
    x: Array, size: Any, log_content: Any, spread: Any, noise: Any, scored: Any, most: int
) -> Array:
    """Here `spread` and `noise` are variances. A `scored` failure is a mass at 0."""
    k, x = jnp.arange(most, dtype=x.dtype), x[..., None]
    mass = scored & (k == 0)
    given = likelihoods.gaussian(k * size, x, jnp.where(mass, 1, noise + k * spread))
    given = jnp.where(scored & ((x == 0) | mass), jnp.where(mass & (x == 0), 0, -jnp.inf), given)
    return jax.nn.logsumexp(likelihoods.poisson(log_content, k) + given, axis=-1)


def _log_likelihood(
    most: int, point: Array, x: Array, weights: Array, scored: Array, floor: Array
) -> Array:
    """Of the logs of the size and the content, and the two deviations, whose 0 is no boundary."""
    noise = point[3] ** 2 + floor**2
    return weights @ _mixture(x, jnp.exp(point[0]), point[1], point[2] ** 2, noise, scored, most)


@cache
def _likelihood_of(most: int) -> Callable[..., Array]:
    return partial(_log_likelihood, most)


@partial(compiled, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0, 0))
def _starts(most: int, mean: Array, *data: Array) -> Float[Array, "start 4"]:
    """The sizes at which narrow peaks fit best, and some with widths that match the variance."""

    def point(size: Any, spread: Any, noise: Any) -> Array:
        return jnp.stack([jnp.log(size), jnp.log(mean / size), spread, noise], axis=-1)

    sizes = np.geomspace(0.15, 1.6, min(6 * most, 512))
    narrow = point(sizes, 0.15 * sizes / jnp.sqrt(1 + mean / sizes), 0.15 * sizes)
    heights = jax.lax.map(lambda at: _log_likelihood(most, at, *data), narrow)
    around = jnp.pad(heights, 1, constant_values=-jnp.inf)
    peaks = jnp.where((heights >= around[2:]) & (heights >= around[:-2]), heights, -jnp.inf)
    rest = (1 - _SMOOTH) / 2
    smooth = point(_SMOOTH, np.sqrt(rest * _SMOOTH), jnp.sqrt(rest * mean))
    return jnp.concat([narrow[jax.lax.top_k(peaks, _PEAKS)[1]], smooth])
