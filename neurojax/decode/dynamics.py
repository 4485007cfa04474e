"""How a signal moves from one window to the next: as given, or as it did in training."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neurojax.core.state_space import Chain, Linear, Normal
from neurojax.data.checks import complete, floats, is_traced
from neurojax.data.space import Space
from neurojax.data.windows import Windows
from neurojax.decode.grid import Grid
from neurojax.decode.task import Task
from neurojax.describe.grids import check_size

_JUMP = 5  # usual steps; a jump is that long, and longer than the signal's standard deviation
_MOVED = 0.1


class Dynamics(NamedTuple):
    """From one window to the next, `x` goes to `centre + transition @ (x - centre)`, plus noise.

    `centre` is a number or `(dimension,)`, in the signal's units; `covariance` is in their squares.

    Attributes:
        covariance: The noise's: a number, a variance for each dimension, or a matrix.
        transition: A number, one for each dimension, or a matrix. At 1 it is a random walk.
        jump: On a grid, the chance a window of starting afresh from the prior.
    """

    covariance: Any
    transition: Any = 1.0
    centre: Any = 0.0
    jump: Any = 0.0

    def linear(self, space: Space) -> Linear:
        """Checked, and as matrices."""
        n = len(space)
        noise, transition = (as_matrix(getattr(self, name), n, name) for name in self._fields[:2])
        if (centre := complete(self.centre, "centre")).shape not in ((), (n,)):
            raise ValueError(f"centre must be a number, or {n}; got {centre.shape}.")
        if not is_traced(self.jump) and (np.ndim(self.jump) or not 0 <= self.jump <= 1):
            raise ValueError(f"jump must be a chance, from 0 to 1; got {self.jump}.")
        return Linear(check_covariance(noise), transition, centre * np.ones(n))


def as_matrix(value: Any, n: int, name: str) -> Float[Any, "n n"]:
    """From a number, a diagonal or a matrix."""
    value = complete(value, name)
    if value.shape not in ((), (n,), (n, n)):
        raise ValueError(f"The signal has {n} dimensions, but {name} has shape {value.shape}.")
    return value if value.ndim == 2 else value * np.eye(n)


def check_covariance(matrix: Float[Any, "n n"]) -> Float[Any, "n n"]:
    if isinstance(matrix, np.ndarray) and not (
        np.allclose(matrix, matrix.T, atol=0) and np.linalg.eigvalsh(matrix)[0] > 0
    ):
        raise ValueError(f"A covariance must be symmetric and positive; got {matrix.tolist()}.")
    return matrix


class Path(NamedTuple):
    """The signal in the training data's windows."""

    space: Space
    values: Float[np.ndarray, "window dimension"]
    epoch: np.ndarray

    @classmethod
    def of(cls, task: Task, space: Space) -> "Path":
        if task.encoding is None or task.trained is None:
            raise ValueError(
                "A tuning function does not say how its stimulus moves. Give dynamics=, such as "
                "Dynamics(covariance=variance_of_a_step)."
            )
        rec = task.encoding.fit.recording
        windows = Windows.of(rec, task.window)
        path = cls(space, windows.means(rec, task.trained, space), windows.epoch)
        if len(path.pairs(1)[0]) < 2 * len(space) + 2:
            raise ValueError(
                "The training data have too few successive windows to show how the signal moves. "
                "Take a shorter window, give dynamics=, or decode with bayes."
            )
        return path

    def pairs(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """Values, and those so many windows later in the same epoch."""
        known = ~np.isnan(self.values).any(axis=1)
        both = known[:-lag] & known[lag:] & (self.epoch[:-lag] == self.epoch[lag:])
        return self.values[:-lag][both], self.values[lag:][both]

    def dynamics(self, separable: bool) -> Dynamics:
        """By least squares: an autoregression on lines, and a random walk on circles."""
        space, (before, after) = self.space, self.pairs(1)
        centre, total = spread_of(space, before)
        steps, offsets = space.difference(after, before), (before - centre) * space.linear
        far = np.maximum(np.diag(total), _JUMP**2 * (steps**2).mean(axis=0))
        jumps = ((steps**2 > far) & ~space.labelled).any(axis=1)
        steps, offsets = steps[~jumps], offsets[~jumps]
        if separable:
            pull = np.diag((steps * offsets).sum(axis=0) / (offsets**2).sum(axis=0).clip(1e-300))
        else:
            pull = np.linalg.lstsq(offsets, steps * space.linear)[0].T
        left = steps - offsets @ pull.T
        noise = left.T @ left / len(left)
        gain = self._persistence(np.diag(total))
        added = np.diag((gain - 1) * (steps**2).mean(axis=0))
        pull -= added / (2 * np.diag(total)) * space.linear  # so that it spreads no further in all
        noise = _positive(noise + added) + 1e-9 * total
        noise = np.diag(np.diag(noise)) if separable else noise
        return Dynamics(noise, np.eye(len(space)) + pull, centre, jumps.mean() + 1e-9)

    def _persistence(self, variances: np.ndarray) -> Float[np.ndarray, " dimension"]:
        """How much faster the signal spreads than its single steps suggest.

        A smooth signal keeps its direction, so in short windows those say far too little. It is
        judged over the time in which the signal moves by a fixed share of its variance.
        """
        gain, lag, single = np.ones(len(variances)), 1, None
        while len((pairs := self.pairs(lag))[0]) > 20:
            squares = (self.space.difference(*pairs) ** 2).mean(axis=0)
            single = squares.clip(1e-300) if single is None else single
            near = squares <= _MOVED * variances
            gain = np.where(near, np.maximum(gain, squares / lag / single), gain)
            if not near.any():
                break
            lag *= 2
        return gain

    def switches(self, dimension: int) -> Float[np.ndarray, "level level"]:
        """How often each label followed each other, with a little added."""
        n = len(self.space.levels[dimension] or ())
        before, after = (values[:, dimension].astype(int) for values in self.pairs(1))
        return np.bincount(before * n + after, minlength=n * n).reshape(n, n) + 0.5 / n


def spread_of(space: Space, values: Float[np.ndarray, "sample dimension"]) -> Normal:
    """The mean and the covariance, the latter just above singular."""
    mean = space.nearest(space.embed(values).mean(axis=0))
    apart = space.difference(values, mean)
    return Normal(mean, _positive(apart.T @ apart / len(apart)))


def _positive(covariance: np.ndarray) -> np.ndarray:
    return covariance + np.diag(1e-9 * np.diag(covariance) + 1e-30)


def start_for(task: Task, space: Space, prior: Any, linear: Linear) -> Normal:
    """From `(mean, covariance)`; or else from training, or where the dynamics settle."""
    n = len(space)
    if prior is not None:
        mean = as_matrix(prior[0], n, "the prior's mean").diagonal()
        return Normal(mean, check_covariance(as_matrix(prior[1], n, "the prior's covariance")))
    if task.samples is not None:
        return spread_of(space, task.samples)
    transition = linear.transition
    if isinstance(transition, np.ndarray) and abs(np.linalg.eigvals(transition)).max() >= 1:
        raise ValueError(
            "These dynamics never settle. Give prior=(mean, covariance) for the start."
        )
    settled = jnp.linalg.solve(
        np.eye(n * n) - jnp.kron(transition, transition), linear.noise.ravel()
    )
    return Normal(linear.centre, settled.reshape(n, n))


def chain_for(task: Task, grid: Grid, prior: Any, dynamics: Any) -> Chain:
    """From `Dynamics`, a matrix of chances, or None for what training shows."""
    space, n, path = grid.space, len(grid), None
    if not isinstance(dynamics, Dynamics | None):
        return _chain((_checked_matrix(dynamics, n),), None, prior, 0.0)
    if dynamics is None:
        path = Path.of(task, space)
        dynamics = path.dynamics(separable=True)
    elif any(space.levels):
        raise ValueError(
            f"For labels, dynamics is a {n} x {n} matrix of chances, from row to column."
        )
    linear, cells = dynamics.linear(space), grid.cells
    diagonal = path is not None or len(space) == 1 or all(map(_is_diagonal, dynamics[:2]))
    if cells is None or not diagonal:
        check_size("Take a coarser grid, made from axes.", points=n, successors=4 * n)
        return _chain((_dense(space, grid.points, linear),), None, prior, dynamics.jump)
    check_size(
        "Take a coarser grid.", values=(most := max(map(len, grid.axes))), successors=4 * most
    )
    kernels = []
    for i, axis in enumerate(grid.axes):
        if path and space.levels[i]:
            counts = path.switches(i)[np.ix_(*[axis.astype(int)] * 2)]
            kernels.append(counts / counts.sum(axis=1, keepdims=True))
        else:
            moves = linear.noise[i, i], linear.transition[i, i], linear.centre[i]
            kernels.append(_along(Space.of([space.periods[i]]), axis, *moves))
    return _chain(tuple(kernels), None if grid.in_order else cells, prior, dynamics.jump)


_chain = jax.jit(Chain.of)


def _is_diagonal(given: Any) -> bool:
    values = floats(given, "dynamics")
    return values.ndim < 2 or not (is_traced(values) or (values - np.diag(np.diag(values))).any())


def _checked_matrix(matrix: Any, n: int) -> Any:
    if (matrix := floats(matrix, "dynamics")).shape != (n, n):
        raise ValueError(
            f"dynamics must be Dynamics(covariance, ...), or a {n} x {n} matrix of chances, from "
            f"row to column; got shape {matrix.shape}."
        )
    if is_traced(matrix):
        return matrix
    if not (matrix.min() >= 0 and np.allclose(matrix.sum(axis=1), 1, atol=1e-4)):
        raise ValueError("Each row of dynamics must be chances that sum to one. Is it transposed?")
    return matrix


@eqx.filter_jit
def _along(
    space: Space, axis: Float[Any, " cell"], variance: Array, transition: Array, centre: Array
) -> Float[Array, "cell cell"]:
    """A step that is short for the grid goes to the neighbours, so that its variance is kept."""
    if len(axis) == 1:
        return jnp.ones((1, 1))
    expected, widths = centre + transition * (axis - centre), jnp.asarray(jnp.gradient(axis))
    if not space.periods[0]:
        expected = expected.clip(axis[0], axis[-1])
    cells = space.difference(axis[:, None], expected[:, None, None])[..., 0] / widths
    ratio = variance / widths**2
    hats = [jax.nn.relu(1 - abs(cells + shift)) for shift in (0, -1, 1)]
    narrow = (1 - ratio) * hats[0] + ratio / 2 * (hats[1] + hats[2])
    kernel = jnp.where(ratio < 0.5, narrow, jax.scipy.stats.norm.pdf(cells, 0, jnp.sqrt(ratio)))
    return kernel / kernel.sum(axis=1, keepdims=True).clip(1e-30)


@eqx.filter_jit
def _dense(space: Space, points: Any, linear: Linear) -> Float[Array, "point point"]:
    expected = linear.centre + (points - linear.centre) @ linear.transition.T
    apart = space.difference(points, expected[:, None])
    return jax.nn.softmax(-(apart @ jnp.linalg.inv(linear.noise) * apart).sum(axis=-1) / 2)
