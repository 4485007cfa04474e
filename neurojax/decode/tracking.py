"""Decoding through time: each window's evidence is joined to its neighbours' by dynamics."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from neurojax.core import state_space
from neurojax.core.state_space import Chain, Normal
from neurojax.data.checks import floats
from neurojax.data.recording import Recording
from neurojax.decode.bayesian import OnAGrid, Summary, likeliest
from neurojax.decode.dynamics import Dynamics, Path, chain_for, start_for
from neurojax.decode.evidence import Block
from neurojax.decode.gathering import Gathered
from neurojax.decode.likelihood import Likelihood
from neurojax.decode.results import GaussianPosterior, GridPosterior
from neurojax.decode.task import Task
from neurojax.fitting.device import exact_unless_traced, traced


@exact_unless_traced
def filter(
    model: Any,
    rec: Any,
    signal: Any = None,
    grid: Any = None,
    window: Any = None,
    *,
    prior: Any = None,
    dynamics: Any = None,
    keep: bool = True,
) -> GridPosterior:
    """The posterior on a grid, given the responses up to the end of each window.

    Each epoch starts from `prior`, and the signal never goes where that is zero.

    Args:
        dynamics: `Dynamics`, or a matrix of the chances of going from one grid point, the row, to
            another. The default is learned from the training data.
        window: The default is a bin. The rest are as for `bayes`.
    """
    return _on_grid(OnAGrid(_task(model, rec, signal, window), grid, keep), prior, dynamics, False)


@exact_unless_traced
def smoother(
    model: Any,
    rec: Any,
    signal: Any = None,
    grid: Any = None,
    window: Any = None,
    *,
    prior: Any = None,
    dynamics: Any = None,
    keep: bool = True,
) -> GridPosterior:
    """As `filter`, but given all the responses in the epoch, the later ones too."""
    return _on_grid(OnAGrid(_task(model, rec, signal, window), grid, keep), prior, dynamics, True)


def _task(model: Any, rec: Any, signal: Any, window: Any) -> Task:
    """The default window is always a bin: in one a trial, there would be nothing to follow."""
    by_bin = window is None and isinstance(rec, Recording)
    return Task.of(model, rec, signal, rec.dt if by_bin else window)


def _on_grid(on: OnAGrid, prior: Any, dynamics: Any, smooth: bool) -> GridPosterior:
    chain = chain_for(on.task, on.grid, on.grid.prior(prior), dynamics)

    def forward(block: Block, before: Array, opens: Array) -> tuple[Array, Array]:
        return _forward(*on.inputs(block), chain, before, opens)

    def kept(beliefs: Array, ml: Array) -> Summary:
        return _summary(beliefs, ml, on.coordinates, on.keep)

    backward = Partial(state_space.backward, chain) if smooth else None
    return on.result(_sweep(on.blocks, on.task, chain.prior, forward, backward, kept))


@eqx.filter_jit
def _forward(
    likelihood: Likelihood, data: Any, table: Any, chain: Chain, before: Array, opens: Array
) -> tuple[Array, Array]:
    values = likelihood.on_grid(data, table)
    return state_space.forward(chain, before, values, opens), likeliest(values, chain.prior)


_summary = eqx.filter_jit(Summary.of)


@exact_unless_traced
def gaussian_filter(
    model: Any,
    rec: Any,
    signal: Any = None,
    window: Any = None,
    *,
    prior: Any = None,
    dynamics: Dynamics | None = None,
    smooth: bool = False,
) -> GaussianPosterior:
    """The point-process filter: a Gaussian belief, with no grid, for any number of dimensions.

    Args:
        prior: `(mean, covariance)` at each epoch's start. The default is the training data's; for
            a tuning function, where its `dynamics` settle.
        dynamics: The default is learned from the training data. The rest are as for `bayes`.
        smooth: Use the later responses too.
    """
    task = _task(model, rec, signal, window)
    if not isinstance(dynamics, Dynamics | None):
        raise TypeError(
            f"dynamics must be Dynamics(covariance, ...); got {type(dynamics).__name__}."
        )
    if prior is not None and not (isinstance(prior, tuple | list) and len(prior) == 2):
        raise ValueError("For a Gaussian filter, prior is a pair: (mean, covariance).")
    shapes = [floats(x, "Each parameter").shape for x in (*(prior or ()), *(dynamics or ()))]
    space = task.space(max((shape[0] for shape in shapes if shape), default=None))
    if any(space.levels):
        raise ValueError("A Gaussian belief cannot be over labels. Use filter or smoother.")
    space = space if task.samples is None else space.turning_as(task.samples)
    linear = (dynamics or Path.of(task, space).dynamics(separable=False)).linear(space)
    start = start_for(task, space, prior, linear)
    task.check_model(space.squeezed(start.mean[None]))

    def forward(block: Block, before: Normal, opens: Array) -> tuple[Normal, None]:
        inputs = linear, start, before, block.data(), opens, traced()
        return _gaussian_forward(block.reader.likelihood, *inputs), None

    blocks = task.evidence(space).blocks(len(space) ** 2)
    backward = Partial(state_space.gaussian_backward, linear) if smooth else None
    mean, covariance = _sweep(blocks, task, start, forward, backward, lambda kept, _: kept)
    task.runaways.report(rec)
    belief = space.wrapped(mean), covariance
    return GaussianPosterior(space, task.times, task.actual(space), *belief, **task.about)


@eqx.filter_jit
def _gaussian_forward(likelihood: Likelihood, *inputs: Any) -> Normal:
    return state_space.gaussian_forward(likelihood.at, *inputs)


def _sweep(
    blocks: list[Block],
    task: Task,
    belief: Any,
    forward: Callable[[Block, Any, Any], tuple[Any, Any]],
    backward: Partial | None,
    kept: Callable[[Any, Any], Any],
) -> Any:
    """Filter the blocks in turn; then, if there is a `backward`, smooth them in reverse.

    The earlier blocks, if there is no room for their beliefs, are then filtered again.
    """
    opens, room = task.opens, task.room
    gathered, befores, results = Gathered(len(opens)), [], {}
    numbers = sum(part.size for part in jax.tree.leaves(belief))
    for i, block in enumerate(blocks):
        befores.append(belief)
        result = forward(block, belief, opens[block.indices])
        belief = jax.block_until_ready(_row(result[0], block.length - 1))
        if backward is None:
            gathered.put(block, kept(*result))
        elif (len(opens) - block.windows.stop) * numbers < room:
            results[i] = result
    closes = np.append(opens[1:], True)
    for i, block in reversed(list(enumerate(blocks))) if backward else ():
        beliefs, rest = (
            results.pop(i) if i in results else forward(block, befores[i], opens[block.indices])
        )
        beliefs = _smoothed(backward, belief, beliefs, closes[block.indices], block.length)
        gathered.put(block, kept(beliefs, rest))
        belief = _row(beliefs, 0)
    return gathered.whole


@jax.jit
def _row(beliefs: Any, index: int) -> Any:
    return jax.tree.map(lambda part: part[index], beliefs)


@jax.jit
def _smoothed(backward: Any, after: Any, beliefs: Any, closes: Array, length: int) -> Any:
    """The padding hands on the belief that comes after it."""
    padding = jnp.arange(len(closes)) >= length
    beliefs = jax.tree.map(
        lambda x, later: jax.vmap(jnp.where, (0, None, 0))(padding, later, x), beliefs, after
    )
    return backward(after, beliefs, closes | padding)
