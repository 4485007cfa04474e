"""Frequency of seeing: a flash is seen if `n` or more of its quanta are absorbed."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike
from scipy import special

from neurojax.analysis.intervals import quantile
from neurojax.counts.maximum import maximize
from neurojax.data.arrays import whole_number
from neurojax.data.checks import chances, counted, not_negative, positive
from neurojax.describe.grids import ratio
from neurojax.fitting.device import traced
from neurojax.messages import listing, warn
from neurojax.model.binding import power_of_two
from neurojax.table import Table
from neurojax.tabular import Summary, tabulate, with_errors

_LEAST_CHANCE = 1e-100  # keeps the curvature of a log-probability finite


def frequency_of_seeing(
    intensity: ArrayLike, n: ArrayLike, scale: ArrayLike, guess: ArrayLike = 0, lapse: ArrayLike = 0
) -> Float[Any, " *intensity"]:
    """`guess + (1 - guess - lapse) P(n or more)`, for a Poisson mean of `scale * intensity`.

    The arguments broadcast. `intensity` is in any linear unit, and `scale` in absorbed quanta for
    each such unit; `guess`, `lapse` and the result are chances.

    >>> round(float(frequency_of_seeing(100, n=6, scale=0.06)), 4)
    0.5543
    """
    mean = not_negative(intensity, "intensity") * not_negative(scale, "scale")
    errors = chances(guess, "guess"), chances(lapse, "lapse")
    return _answers(mean, positive(n, "n"), *errors)[0][()]


@dataclass(frozen=True, eq=False, repr=False)
class SeeingFit(Summary):
    """One value for each observer; NaN where the answers do not determine it.

    Attributes:
        params: `"n"`; `"scale"`, in absorbed quanta for each unit of intensity; and `"guess"`.
        threshold: The intensity at which `n` quanta are absorbed on half of the flashes.
        n_lower: With `n_upper`, the profile-likelihood interval; infinite if it reaches `most`.
        profile: The greatest log-likelihood at each of the `candidates` for `n`.
    """

    params: dict[str, Float[Any, " *observer"]]
    threshold: Float[Any, " *observer"]
    n_lower: Float[Any, " *observer"]
    n_upper: Float[Any, " *observer"]
    candidates: Float[np.ndarray, " candidate"]
    profile: Float[np.ndarray, "*observer candidate"]
    lapse: float
    _errors: dict[str, Any]

    def standard_errors(self) -> dict[str, Any]:
        """Of `params` and `"threshold"`. They include the doubt about `n`."""
        return dict(self._errors)

    def log_likelihood(self) -> Float[Any, " *observer"]:
        """Of the numbers seen at each intensity, in nats."""
        return self.profile.max(axis=-1)

    def predict(self, intensity: ArrayLike) -> Float[np.ndarray, "*observer point"]:
        """The chance of "yes" at some intensities."""
        columns = {name: np.expand_dims(values, -1) for name, values in self.params.items()}
        return frequency_of_seeing(np.ravel(intensity), **columns, lapse=self.lapse)

    def table(self) -> Table:
        """A row for each observer: the parameters and the threshold, with their errors."""
        rest = self.params | {"threshold": self.threshold}
        columns = {"n": rest.pop("n"), "n_lower": self.n_lower, "n_upper": self.n_upper}
        return tabulate([], columns | with_errors(rest, self._errors))


def fit_seeing(
    intensity: ArrayLike,
    seen: ArrayLike,
    flashes: ArrayLike = 1,
    *,
    n: int | None = None,
    most: int = 48,
    guess: float | None = None,
    lapse: float = 0.0,
    level: float = 0.95,
) -> SeeingFit:
    """Fit `frequency_of_seeing` to yes/no answers, for the best whole `n` and the scale.

    Args:
        intensity: `(row,)` or `(row, *observer)`, in any linear unit. 0 is a blank.
        seen: `(row, *observer)`: how many of a row's `flashes` were seen. NaN is a missing row.
        n: To hold it fixed. Otherwise each from 1 to `most` is tried.
        guess: The chance of "yes" to a blank. By default it is fitted for an observer who ever
            gave that answer, and is 0 for the others.
        lapse: The chance of "no" to the brightest flash.
    """
    z = quantile(level, np.inf)
    if not (lapse >= 0 and (guess or 0) >= 0 and lapse + (guess or 0) < 1):
        raise ValueError(f"guess and lapse must be chances that sum below 1; got {guess}, {lapse}.")
    top = whole_number(most, "most", 2, 1000) if n is None else whole_number(n, "n", 1, 1000)
    candidates = np.arange(1.0 if n is None else top, top + 1)
    light, yes, shown, shape = _rows(intensity, seen, flashes)
    lit, no = light > 0, shown - yes
    false = ratio((yes * ~lit).sum(axis=1), (shown * ~lit).sum(axis=1) + 1)
    if guess == 0 and (false > 0).any():
        raise ValueError("A blank was seen, which guess=0 forbids. Leave guess= out, to fit it.")
    guessing = (false > 0) & (guess is None)
    # Start with half of the flashes seen at the intensity where the answers are most mixed.
    halves, mixed = special.gammaincinv(candidates, 0.5), lit * ratio(yes * no + 1e-3, shown)
    logs = np.log(np.where(lit, light, 1))
    middle = np.nan_to_num(ratio(np.nansum(mixed * logs, axis=1), np.nansum(mixed, axis=1)))
    odds = special.logit(np.where(guessing, false.clip(max=0.9), (guess or 0) / (1 - lapse)))
    parts = np.log(halves) - middle[:, None], odds.clip(-300)[:, None], candidates
    starts = np.stack(np.broadcast_arrays(*parts), axis=-1)
    free = np.column_stack([np.ones_like(guessing), guessing, np.zeros_like(guessing)])
    data = light, yes, shown, np.full(len(yes), float(lapse))
    found = maximize(_log_likelihood, starts, free, data, block=48)

    ways = -np.log1p(shown) - special.betaln(yes + 1, no + 1)
    profile = found.log_likelihood + ways.sum(axis=1, keepdims=True)
    best = found.best(profile)
    both = ((lit * yes).sum(axis=1) > 0) & ((lit * no).sum(axis=1) > 0) & np.isfinite(best)
    known = both & ((profile[:, -1] < best - 1e-6) | (n is not None))
    if not known.all():
        warn(
            f"The answers do not determine n and the scale, which are NaN, for observers "
            f"{listing(np.flatnonzero(~known))}. Test two or more intensities that are seen only "
            f"at times, fix n=, or if n may be over {top} raise most=."
        )
    scale, chance = np.exp(found.point[..., 0]), special.expit(found.point[..., 1])
    guesses = np.where(guessing[:, None], (1 - lapse) * chance, guess or 0)
    values = np.stack([found.point[..., 2], scale, guesses, halves / scale], axis=-1)
    slopes = values * np.stack([0 * scale, 1 + 0 * scale, 1 - chance, 1 + 0 * scale], axis=-1)
    variances = slopes**2 * np.diagonal(found.covariance, axis1=2, axis2=3)[..., [2, 0, 1, 0]]
    errors = np.sqrt(found.best(variances) + found.doubt(values))
    near = profile >= best[:, None] - z**2 / 2
    lower, upper = candidates[near.argmax(axis=1)], candidates[::-1][near[:, ::-1].argmax(axis=1)]

    def shaped(each: np.ndarray, kept: np.ndarray = both) -> Any:
        return np.where(kept, each, np.nan).reshape(shape)[()]

    def named(columns: np.ndarray) -> dict[str, Any]:
        kept = {"n": known, "scale": known, "guess": both, "threshold": both}
        return {name: shaped(columns[:, i], kept[name]) for i, name in enumerate(kept)}

    params, upper = named(found.best(values)), np.where(near[:, -1] & (n is None), np.inf, upper)
    threshold, profile = params.pop("threshold"), profile.reshape(*shape, -1)
    return SeeingFit(
        params, threshold, shaped(lower), shaped(upper), candidates, profile, lapse, named(errors)
    )


def _rows(intensity: Any, seen: Any, flashes: Any) -> tuple[Any, Any, Any, tuple[int, ...]]:
    """Intensities, and the numbers seen and shown, as `(observer, distinct intensity)`."""
    yes, shown = counted(seen, "seen"), counted(flashes, "flashes")
    light = not_negative(intensity, "intensity (not its logarithm)")
    fits = (yes.shape, yes.shape[:1])
    if not (yes.ndim and yes.size) or light.shape not in fits or shown.shape not in (*fits, ()):
        raise ValueError(
            "seen must be (row,) or (row, observer), with an intensity and a number of flashes for "
            f"each row; got {yes.shape}, {light.shape} and {shown.shape}."
        )
    shape = yes.shape[1:]
    light, yes, shown = np.broadcast_arrays(
        *(x.reshape(len(x) if x.ndim else 1, -1).T for x in (light, yes, shown))
    )
    if (yes > shown).any():
        raise ValueError("More flashes were seen than shown. Pass flashes=, the number in a row.")
    kept = ~np.isnan(light + yes + shown)
    light, yes, shown = (np.where(kept, x, 0) for x in (light, yes, shown))
    order = light.argsort(axis=1)
    light, yes, shown = (np.take_along_axis(x, order, 1) for x in (light, yes, shown))
    column = (np.diff(light, prepend=light[:, :1]) > 0).cumsum(axis=1)
    width = power_of_two(max(column.max() + 1, 8))
    places = (column + width * np.arange(len(light))[:, None]).ravel()
    distinct = np.zeros((len(light), width))
    distinct.flat[places] = light.ravel()
    yes, shown = (np.bincount(places, x.ravel(), distinct.size) for x in (yes, shown))
    return distinct, yes.reshape(-1, width), shown.reshape(-1, width), shape


def _answers(mean: Any, n: Any, guess: Any, lapse: Any) -> tuple[Any, Any]:
    """The chances of "yes" and of "no", each accurate where it is small."""
    xp, functions = (jnp, jax.scipy.special) if traced() else (np, special)
    dark, reliable = mean == 0, 1 - guess - lapse
    lit = xp.where(dark, 1, mean)
    enough, few = functions.gammainc(n, lit), functions.gammaincc(n, lit)
    return guess + reliable * xp.where(dark, 0, enough), lapse + reliable * xp.where(dark, 1, few)


def _log_likelihood(point: Array, light: Array, yes: Array, shown: Array, lapse: Array) -> Array:
    """Less the binomial coefficients."""
    n, guess = jax.lax.stop_gradient(point[2]), (1 - lapse) * jax.nn.sigmoid(point[1])
    seen, missed = _answers(jnp.exp(point[0]) * light, n, guess, lapse)
    return yes @ jnp.log(seen + _LEAST_CHANCE) + (shown - yes) @ jnp.log(missed + _LEAST_CHANCE)
