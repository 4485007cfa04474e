"""Linear readouts: the population vector, and the optimal linear estimator."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from neurojax.coding import stimuli
from neurojax.coding.code import Code
from neurojax.data.checks import complete, is_traced
from neurojax.data.space import Space
from neurojax.data.windows import Windows
from neurojax.decode.evidence import Block, Evidence, Reader, totals_in
from neurojax.decode.gathering import gather
from neurojax.decode.grid import Grid
from neurojax.decode.likelihood import Points, Totals, stimulus
from neurojax.decode.results import Estimate
from neurojax.decode.task import Task
from neurojax.fitting.device import exact_unless_traced, traced

_RIDGES = np.logspace(-9, 2, 45)  # as shares of the responses' mean variance


class Readout(eqx.Module):
    """From responses a bin, or a row, to a signal's embedding: `centre + (r - usual) @ weights`."""

    usual: Float[Any, " neuron"]
    weights: Float[Any, "neuron coordinate"]
    centre: Float[Any, " coordinate"]

    def of(self, task: Task) -> Float[Any, "window coordinate"]:
        """A neuron that was not observed counts as usual."""
        usual, weights, centre = _host((self.usual, self.weights, self.centre))

        def one(block: Block) -> Any:
            return centre + _above(block.data(), usual) @ weights

        reader = Reader(None, task.totals(), task.n_neurons)  # type: ignore[arg-type]
        return gather(one, Evidence.of(reader, len(task.opens)).blocks(len(self.centre)))


def _above(totals: Totals, usual: Float[Any, " neuron"]) -> Float[Any, "window neuron"]:
    return (totals.response - totals.exposure * usual) / totals.exposure.clip(1)


@exact_unless_traced
def population_vector(
    model: Any,
    rec: Any,
    signal: Any = None,
    grid: Any = None,
    window: Any = None,
    *,
    preferred: Any = None,
) -> Estimate:
    """Each neuron votes for its preferred value, with its response.

    For an angle or a label, a vote is the response above the neuron's mean. So it is for a vector
    such as velocity, whose tuning is mostly planar: the votes are then for directions, and their
    sum is scaled to the signal. For peaked tuning along lines, such as place fields, the estimate
    is the mean of the preferred values, weighted by the responses.

    Args:
        preferred: One value for each neuron. The default is where its tuning curve peaks on the
            grid; for an angle, the curve's circular mean. The rest are as for `bayes`.
    """
    task = Task.of(model, rec, signal, window)
    on = Grid.of(task, grid)
    space, prior, means = on.space, on.prior(None), _means(_bounded(task), on.points)
    stimuli.check(abs(_host(means)) < np.inf, space.squeezed(on.points))
    if preferred is not None:
        preferred = complete(space.coded(preferred), "preferred")
        if preferred.shape != (task.n_neurons, len(space)):
            raise ValueError(
                f"preferred must have a value for each of {task.n_neurons} neurons; got shape "
                f"{space.squeezed(preferred).shape}."
            )
        space.check_radians(preferred, "preferred")

    def voted() -> Any:
        votes = _votes(space, means, on.points, prior, preferred)
        sums = votes.of(task)
        xp, totals = sums.__array_namespace__(), sums + _host(votes.usual @ votes.weights)
        some = totals[:, -1:] > 1e-6 * abs(totals[:, -1:] - sums[:, -1:])
        weighted = totals[:, :-1] / xp.where(some, totals[:, -1:], 1)
        weighted = xp.where(some, weighted, prior @ space.embed(on.points))
        return xp.where(space.linear, space.nearest(weighted), space.nearest(sums[:, :-1]))

    planar = False
    if space.linear.all() and preferred is None:
        weights = prior if on.samples is None else on.prior("occupancy")
        directions, planar = _directions(means, on.points, weights)
    if is_traced(planar):
        estimate = jnp.where(planar, directions.of(task), voted())
    else:
        estimate = directions.of(task) if planar else voted()
    return Estimate(space, task.times, task.actual(space), estimate, **task.about)


def _bounded(task: Task) -> Code:
    """The code for one bin or row, with a fit's rates kept under all its spikes in a single bin.

    Between two samples, a sparse neuron's unpenalized curve can soar, and swamp any average.
    """
    if (encoding := task.encoding) is None:
        return task.code  # type: ignore[return-value]
    code, fit = task.code or encoding.code, encoding.fit
    most = fit.solution.totals.response / fit.recording.dt if encoding.family.counts else np.inf
    return replace(code, tuning=Partial(_under, code.tuning, np.asarray(most)))


def _under(tuning: Any, most: Float[Any, " neuron"], x: Array) -> Float[Array, " neuron"]:
    return jnp.minimum(tuning(x), most)


def _host(values: Any) -> Any:
    return values if traced() else jax.device_get(values)


@eqx.filter_jit
def _votes(space: Space, means: Any, points: Points, prior: Any, preferred: Any) -> Readout:
    """Each neuron's, for its preferred value; and a last column that counts the tuned neurons."""
    usual, allowed = prior @ means, jnp.where(prior > 0, means.T, jnp.nan)
    tuned = jnp.nanmax(allowed, axis=1) > jnp.nanmin(allowed, axis=1)
    if preferred is None:
        harmonic = space.nearest((means - usual).T * prior @ space.embed(points))
        peaks = points[jnp.nanargmax(allowed, axis=1)]
        votes = space.embed(jnp.where(np.array(space.periods, bool), harmonic, peaks))
    else:
        votes, tuned = space.embed(preferred), jnp.ones_like(tuned)
    weights = jnp.pad(votes, ((0, 0), (0, 1)), constant_values=1) * tuned[:, None]
    return Readout(usual, weights, 0 * weights[0])


@jax.jit
def _directions(means: Any, points: Points, prior: Any) -> tuple[Readout, Bool[Array, ""]]:
    """Votes along each neuron's gradient; and whether planes explain most of the tuning."""
    usual, centre = prior @ means, prior @ points
    rises, offsets = means - usual, points - centre
    slopes = jnp.linalg.pinv(offsets.T * prior @ offsets) @ (offsets.T * prior @ rises)
    units = (slopes / jnp.sqrt((slopes**2).sum(axis=0) + 1e-30)).T
    sums = rises @ units
    gain = (prior @ (sums * offsets)).sum() / ((prior @ sums**2).sum() + 1e-30)
    planar = 2 * (prior @ (offsets @ slopes) ** 2).sum() > (prior @ rises**2).sum()
    return Readout(usual, gain * units, centre), planar


@eqx.filter_jit
def _means(code: Code, points: Points) -> Float[Array, "point neuron"]:
    return jax.vmap(lambda x: code.mean(stimulus(x)))(points)


@exact_unless_traced
def optimal_linear(
    model: Any,
    rec: Any,
    signal: Any = None,
    grid: Any = None,
    window: Any = None,
    *,
    prior: Any = None,
) -> Estimate:
    """The linear function of a window's responses that has the least squared error.

    For a fit and a recording it is a ridge regression on the training data's windows, which allows
    for their noise correlations. Otherwise, or if `grid` or `prior` is given, it follows from the
    model. An angle is estimated by its cosine and sine, and a label by its indicators.

    The arguments, and the shape and units of the `estimate`, are as for `bayes`.
    """
    task = Task.of(model, rec, signal, window)
    if task.code is None and grid is None and prior is None:
        space = task.space(None).turning_as(task.samples)  # type: ignore[arg-type]
        readout = _from_training(task, space)
    else:
        on = Grid.of(task, grid)
        task.check_model(on.space.squeezed(on.points))
        space, length = on.space, np.mean(task.windows.stop - task.windows.start)
        inputs = on.points, space.embed(on.points), on.prior(prior), np.asarray(length)
        readout = _from_model(_bounded(task), *inputs)
    estimate = space.nearest(readout.of(task))
    return Estimate(space, task.times, task.actual(space), estimate, **task.about)


@eqx.filter_jit
def _from_model(code: Code, points: Points, embedded: Any, prior: Any, length: Any) -> Readout:
    means = _means(code, points)
    usual, centre = prior @ means, prior @ embedded

    def add(total: Array, weighted: tuple[Array, Array]) -> tuple[Array, None]:
        return total + weighted[1] * code.noise(stimulus(weighted[0])), None

    noise = jax.lax.scan(add, 0 * code.noise(stimulus(points[0])), (points, prior))[0] / length
    spread = (means - usual).T * prior
    covariance = spread @ (means - usual) + (jnp.diag(noise) if noise.ndim == 1 else noise)
    silent = jnp.diag(covariance) <= 0
    return Readout(
        usual, jnp.linalg.solve(covariance + jnp.diag(silent), spread @ embedded), centre
    )


def _from_training(task: Task, space: Space) -> Readout:
    """The ridge is the one of least generalized cross-validation error."""
    assert task.encoding is not None
    assert task.trained is not None
    rec, usual = task.encoding.fit.recording, task.encoding.usual
    windows = Windows.of(rec, task.window)
    targets = space.embed(windows.means(rec, task.trained, space, task.lag))
    known = np.flatnonzero(~np.isnan(targets).any(axis=1))
    if len(known) < 3:
        raise ValueError("The training data have under three windows. Take a shorter window.")
    fetch, centre = totals_in(rec, windows), targets[known].mean(axis=0)
    n, products = len(usual), np.zeros((len(usual) + len(centre) + 1,) * 2)
    for some in np.array_split(known, len(known) * n // 2**21 + 1):
        rows = np.c_[_above(fetch(some), usual), targets[some] - centre, np.ones(len(some))]
        products += rows.T @ rows
    mean = products[-1, :-1] / len(known)
    products = products[:-1, :-1] - len(known) * np.outer(mean, mean)
    values, vectors = np.linalg.eigh(products[:n, :n])
    values, along = values.clip(0), vectors.T @ products[:n, n:]
    inverses = 1 / (values + _RIDGES[:, None] * max(values.mean(), 1e-200))
    explained = (inverses * (2 - values * inverses)) @ (along**2).sum(axis=1)
    free = len(known) - 1 - (values * inverses).sum(axis=1)
    errors = (np.trace(products[n:, n:]) - explained).clip(0) / free.clip(1) ** 2
    best = inverses[np.where(free >= 1, errors, np.inf).argmin()]
    return Readout(usual + mean[:n], vectors * best @ along, centre)
