"""What was seen and what the model expected, summed over classes of bins, in bounded memory."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk
from neurojax.data.recording import Recording
from neurojax.fitting import evaluation
from neurojax.fitting.result import Fit
from neurojax.model.families import Family

# From some bins' numbers, each neuron's class there. One past the last class is for none.
Classifier = Callable[[Int[np.ndarray, " time"]], Int[np.ndarray, "*neuron time"]]


class Tally(NamedTuple):
    """Sums over the scored bins of each class."""

    observed: Float[np.ndarray, "neuron *class"]
    expected: Float[np.ndarray, "neuron *class"]
    n_bins: Float[np.ndarray, "neuron *class"]


def by_time(fit: Fit, rec: Recording, edges: Int[np.ndarray, " window+1"]) -> Tally:
    """Over windows, whose edges are numbers of bins and cover the recording."""
    return _tally(fit, rec, lambda bins: edges.searchsorted(bins, "right") - 1, len(edges) - 1)


def by_age(fit: Fit, rec: Recording, edges: Int[np.ndarray, " class+1"]) -> Tally:
    """By the number of bins since the neuron's last spike in the epoch. The first edge is 1."""
    offsets, n_classes = np.c_[: rec.n_neurons] * len(rec.bins), len(edges) - 1
    spikes = np.r_[-1, rec.points.neurons * len(rec.bins) + rec.points.bins]

    def classes(bins: np.ndarray) -> np.ndarray:
        last = spikes[spikes.searchsorted(offsets + bins) - 1] - offsets
        within = last >= rec.bins.edges[rec.bins.epoch_of(bins)]
        return np.where(within, edges.searchsorted(bins - last, "right") - 1, n_classes)

    return _tally(fit, rec, classes, n_classes)


def _tally(fit: Fit, rec: Recording, classes: Classifier, n_classes: int) -> Tally:
    problem, lock = fit.bind(rec), threading.Lock()
    bins = rec.span.start + problem.by_row(np.arange(rec.n_bins))
    sums = np.zeros((3, rec.n_neurons * (n_classes + 1)))

    def add(chunks: range, results: Any) -> None:
        cells = classes(bins[chunks].ravel()) + np.c_[: rec.n_neurons] * (n_classes + 1)
        parts = [np.bincount(cells.ravel(), np.hstack(x).ravel(), len(sums[0])) for x in results]
        with lock:
            sums[:] += parts

    evaluation.by_chunks(problem, fit.params, _scored, add)
    observed, expected, n_bins = sums.reshape(3, rec.n_neurons, -1)[..., :-1]
    return Tally(observed, np.where(fit.solution.fitted[:, None], expected, np.nan), n_bins)


def _scored(family: Family, rows: Chunk, predictor: Array, _: Any) -> list[Array]:
    each = rows.response, family.mean(predictor, rows.attempts), jnp.ones_like(predictor)
    return [jnp.where(rows.scored, values, 0) for values in each]
