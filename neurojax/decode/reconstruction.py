"""The most probable whole stimulus, bin by bin, under a stationary Gaussian prior.

The stimulus is written as white noise through the prior's filter, so that the prior is a plain sum
of squares, and quasi-Newton steps converge however smooth the stimulus is.
"""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import fft

from neurojax.coding.encoding import Effect, Encoding
from neurojax.core.quasi_newton import Status, quasi_newton
from neurojax.data.checks import is_traced
from neurojax.data.recording import Recording
from neurojax.decode.likelihood import Rows, kernel
from neurojax.decode.rest import Rest
from neurojax.decode.results import Estimate
from neurojax.decode.task import Task
from neurojax.describe.grids import check_size
from neurojax.fitting.device import exact_unless_traced
from neurojax.fitting.result import Fit
from neurojax.messages import warn
from neurojax.model.unknowns import Series

_MOST_LAGS, _MOST_PASSES, _MEMORY = 4096, 1000, 8


class Prior(eqx.Module):
    """Independent stationary processes, which `mixing` turns into the channels."""

    mean: Float[Any, " channel"]
    mixing: Float[Any, "component channel"]
    autocovariance: Float[Any, "lag component"]

    @classmethod
    def given(cls, prior: Any, n_channels: int) -> "Prior":
        if not (isinstance(prior, tuple | list) and len(prior) == 2):
            raise ValueError(
                "prior is a pair: the mean, and the variance or autocovariance by lag."
            )
        mean, lags = (np.asarray(part, np.float64) for part in prior)
        lags = lags.reshape(-1, 1) if lags.ndim < 2 else lags
        fits = mean.size in (1, n_channels) and lags.shape[1:] in ((1,), (n_channels,))
        if not (fits and np.isfinite(np.append(mean, lags)).all() and (lags[:1] > 0).any()):
            raise ValueError(
                f"prior needs a finite mean, of 1 or {n_channels} values, and a positive variance "
                f"or autocovariance, as (lag,) or (lag, {n_channels})."
            )
        ones = np.ones(n_channels)
        return cls(mean.ravel() * ones, np.eye(n_channels), lags * ones)

    @classmethod
    def learned(cls, values: Float[np.ndarray, "bin channel"], epoch: np.ndarray) -> "Prior":
        """The principal components' autocovariances, tapered to zero."""
        known = ~np.isnan(values).any(axis=1)
        mean, first = values[known].mean(axis=0), known.argmax()
        centred = np.where(known[:, None], values - mean, 0)[first:]
        mixing = np.linalg.eigh(centred.T @ centred)[1].T
        n_lags = int(np.clip(known.sum() // 30, 1, min(_MOST_LAGS, np.bincount(epoch).max())))
        places = np.arange(len(centred)) + n_lags * (epoch[first:] - epoch[first])
        apart = np.zeros((fft.next_fast_len(places[-1] + 1 + n_lags, True), len(mean)))
        apart[places] = centred @ mixing.T
        sums = fft.irfft(abs(fft.rfft(apart, axis=0)) ** 2, len(apart), axis=0)[:n_lags]
        lag = np.arange(n_lags)[:, None] / n_lags
        parzen = np.where(lag < 0.5, 1 - 6 * lag**2 * (1 - lag), 2 * (1 - lag) ** 3)
        return cls(mean, mixing, sums / known.sum() * parzen)

    def gains(self, length: int) -> Float[np.ndarray, "frequency component"]:
        """Of the filters that give this autocovariance, round a circle of so many bins."""
        lags = self.autocovariance
        power = 2 * fft.rfft(lags, length, axis=0).real - lags[0]
        if (power < -1e-3 * power.max(axis=0) - 1e-12 * power.max()).any():
            raise ValueError(
                "No stimulus has that autocovariance: its spectrum is negative. Give it out to "
                "the lag where it has died away."
            )
        return np.sqrt(power.clip(0))


class _Objective(eqx.Module):
    """The negative log posterior, of white noise on a circle where the epochs lie well apart.

    Attributes:
        stored: The rows of all the chunks, if they are few.
        places: That of each of the design's bins.
    """

    effect: Effect
    rest: Rest
    stored: Rows | None
    span: int = eqx.field(static=True)  # the bins that a chunk reads
    prior: Prior
    gains: Float[Any, "frequency component"]
    places: Int[Any, " bin"]

    def stimulus(self, noise: Float[Array, "place component"]) -> Float[Array, "bin channel"]:
        coloured = jnp.fft.irfft(self.gains * jnp.fft.rfft(noise, axis=0), len(noise), axis=0)
        return self.prior.mean + coloured[self.places] @ self.prior.mixing

    def __call__(self, noise: Float[Array, "place component"]) -> tuple[Array, Array]:
        """The value and the gradient."""
        (values, pull_back), design = jax.vjp(self.stimulus, noise), self.effect.design

        def add(index: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            first = design.blocks.start[index, 0] - design.back
            near = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=self.span)
            value, slopes = jax.value_and_grad(self._of_chunk)(near(values), first, index)
            slopes += near(totals[1])
            return totals[0] + value, jax.lax.dynamic_update_slice_in_dim(
                totals[1], slopes, first, 0
            )

        value, slopes = jax.lax.fori_loop(0, design.n_chunks, add, (0.0, 0 * values))
        return (noise**2).sum() / 2 - value, noise - pull_back(slopes)[0]

    def _of_chunk(self, near: Array, first: Array, index: Array) -> Array:
        effect = self.effect
        rows = jax.tree.map(lambda x: x[index], self.stored) or self.rest.rows(index)[0]
        predictor = rows.rest + effect.edited(Series(effect.unknowns, near, first), index)
        return kernel(effect.family, effect.params, rows, effect.linked(predictor))


@exact_unless_traced
def reconstruct(fit: Fit, rec: Recording, signal: Any = None, *, prior: Any = None) -> Estimate:
    """The MAP stimulus in every bin at once, through the fit's `Filter` terms and any others.

    The `estimate` is `(time,)` or `(time, channel)`, in the signal's units.

    Args:
        prior: `(mean, autocovariance)`, the latter for lags of 0, 1, ... bins, as `(lag,)` or
            `(lag, channel)`; or a variance, for white noise. The default is the training signal's.
    """
    if not (isinstance(fit, Fit) and isinstance(rec, Recording)):
        raise TypeError("reconstruct takes a Fit, then a Recording.")
    task = Task.of(fit, rec, signal, rec.dt)
    encoding, space = task.encoding, task.space(None)
    assert encoding is not None
    assert task.trained is not None
    if not space.linear.all():
        raise ValueError("A Gaussian prior does not suit an angle or a label. Use smoother.")
    check_size("Reconstruct it in parts.", bins=rec.n_bins, channels=len(space), copies=4)
    if prior is None:
        bins = fit.recording.bins
        prior = Prior.learned(task.trained, bins.epoch_of(np.arange(len(bins))))
    else:
        prior = Prior.given(prior, len(space))
    objective, length = _objective(encoding, rec, prior, task)
    values, status = _minimum(objective, np.zeros((length, len(space))))
    task.runaways.report(rec)
    if not is_traced(status) and status != Status.CONVERGED:
        warn(
            "The reconstruction stopped short of the peak. Check that the prior is in the signal's "
            "units, and that the fit scores well on these data. For place fields, use smoother."
        )
    actual = encoding.unknowns.values(rec)[rec.span.start : rec.span.stop].copy()
    values, names = values[objective.rest.whole.back :][: rec.n_bins], encoding.unknowns.names
    return Estimate(space, rec.times, actual, values, window=rec.dt, names=tuple(names))


def _objective(
    encoding: Encoding, rec: Recording, prior: Prior, task: Task
) -> tuple[_Objective, int]:
    """And the length of its circle. The bins that filters reach beyond a split are unknown too."""
    rest = Rest.of(encoding, rec, encoding.fit.problem.design.scored.shape[1])
    design, chunks = rest.whole, np.arange(rest.whole.capacity)
    small = design.scored.size * rec.n_neurons <= task.room
    stored = task.runaways.read(rest, None if small else _nothing, chunks)
    ahead = max(0, *(term.feature.reach[1] for term in encoding.reading))
    bins = np.arange(len(design.signals[0])) + rec.span.start - design.back
    bins = bins.clip(0, min(rec.span.stop + ahead, len(rec.bins)) - 1)
    gap, epochs = len(prior.autocovariance), rec.bins.epoch_of(bins)
    places = bins - bins[0] + (gap - 1) * (epochs - epochs[0])
    length = fft.next_fast_len(max(places[-1] + gap, 2 * gap), True)
    span = design.back + design.scored.shape[1] + ahead
    effect = encoding.effect(encoding.reading, design)
    return _Objective(effect, rest, stored, span, prior, prior.gains(length), places), length


def _nothing(*_: Any) -> None:
    return None


@eqx.filter_jit
def _minimum(objective: _Objective, start: Any) -> tuple[Array, Array]:
    solver = quasi_newton(tolerance=1e-6, memory=_MEMORY)

    def step(carry: tuple[int, Array, Any]) -> tuple[int, Array, Any]:
        count, noise, state = carry
        value, gradient = objective(noise)
        move, state = solver.update(gradient, state, noise, value=value)
        return count + 1, noise + move, state

    def running(carry: tuple[int, Array, Any]) -> Array:
        return (carry[0] < _MOST_PASSES) & (carry[2].status == Status.RUNNING)

    state = jax.lax.while_loop(running, step, (0, start, solver.init(start)))[2]
    return objective.stimulus(state.best.reshape(start.shape)), state.status
