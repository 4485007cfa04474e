"""Where each neuron's fit starts: the likeliest of many curves, on a coarse grid of the stimuli."""

import itertools

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from neurojax.coding.curves import RectifiedCosine
from neurojax.coding.unconstrained import Form
from neurojax.data.recording import Recording
from neurojax.fitting.device import exact_arithmetic
from neurojax.model.binding import power_of_two

_MOST_CELLS, _MOST_CENTRES = 1024, 256
_BREADTHS = np.array([0.02, 0.04, 0.08, 0.15, 0.3, 0.55, 1.0])  # of half the range
_FLOORS = (0.01, 0.15, 1.0, 5.0)  # of the height


def starts(
    form: Form, rec: Recording, x: Float[np.ndarray, "time dimension"]
) -> tuple[Float[np.ndarray, "neuron weight"], int]:
    """The weights, given the stimulus in standard units; and the number of cells in the grid."""
    cells, counts, time = _cells(rec, x, form)
    centres = cells[np.linspace(0, len(cells) - 1, min(len(cells), _MOST_CENTRES)).astype(int)]
    if len(cells) <= 16:  # a neuron may prefer what lies between so few stimuli
        centres = np.vstack([centres, (cells[1:] + cells[:-1]) / 2])
    gaps = np.sort(np.linalg.norm(centres[:, None] - cells, axis=-1), axis=1)[:, 1]
    breadths = np.unique((_BREADTHS * (np.pi if all(form.angles) else 1)).clip(np.median(gaps) / 2))
    if form.kind is RectifiedCosine and not form.floor:
        breadths = np.array([1.2])  # so broad that every spike is possible
    best, weights = np.full(rec.n_neurons, -np.inf), np.zeros(1)
    spikes, ones = counts.sum(axis=0), np.ones(len(centres))
    for breadth, floor in itertools.product(breadths, _FLOORS if form.floor else [1.0]):
        tried = form.pack(ones, centres, breadth * ones, floor * ones)
        padded = (np.resize(a, (power_of_two(len(a)), a.shape[1])) for a in (tried, cells))
        with exact_arithmetic():
            logs = np.asarray(_log_rates(form, *padded))[: len(tried), : len(cells)]
        exposure = (np.exp(logs) @ time).clip(1e-300)
        scores = logs @ counts - spikes * np.log(exposure)
        chosen = scores.argmax(axis=0)
        height = spikes.clip(0.1) / np.take_along_axis(exposure, chosen[None], 0)[0].clip(1e-9)
        found = form.pack(height, centres[chosen], breadth + 0 * height, floor * height)
        weights = np.where((scores.max(axis=0) > best)[:, None], found, weights)
        best = np.maximum(best, scores.max(axis=0))
    return weights, len(cells)


@jax.jit
def _log_rates(form: Form, weights: Array, points: Array) -> Float[Array, "curve point"]:
    return jax.vmap(jax.vmap(form.log_rate, (None, 0)), (0, None))(weights, points)


def _cells(rec: Recording, x: np.ndarray, form: Form) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean stimulus in each cell that was visited; and each neuron's spikes and bins there."""
    side = min(int(_MOST_CELLS ** (1 / x.shape[1]) + 1e-9), 128)
    rows = np.flatnonzero(~np.isnan(x).any(axis=1))
    places = (x[rows] / np.where(form.angles, np.pi, 1) + 1) / 2 * max(side, 2)
    numbers = places.astype(int).clip(0, max(side, 2) - 1) @ max(side, 2) ** np.arange(x.shape[1])
    index = np.unique(numbers, return_inverse=True)[1]
    member = sparse.csr_array((np.ones(len(rows)), (index, rows)), (index.max() + 1, len(x)))

    def by_cell(bins: np.ndarray, columns: np.ndarray, n: int) -> sparse.csr_array:
        return member @ sparse.csr_array((np.ones(len(bins)), (bins, columns)), (len(x), n))

    visits = np.bincount(index)[:, None]
    time = visits + np.zeros(rec.n_neurons)
    if (seen := rec.coverage) is not None:
        stretches = seen.stretch(np.arange(rec.span.start, rec.span.stop))
        time = by_cell(np.arange(len(x)), stretches, len(seen.starts)) @ seen.observed
    if rec.exact is None:
        counts = member @ rec.store.values[rec.span.start : rec.span.stop]  # type: ignore[union-attr]
    else:
        counts = by_cell(
            rec.points.bins - rec.span.start, rec.points.neurons, rec.n_neurons
        ).toarray()
    return member @ np.nan_to_num(x) / visits, counts, time
