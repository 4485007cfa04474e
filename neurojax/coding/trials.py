"""Responses to repeated stimuli, from arrays or from a recording."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from neurojax.data.arrays import as_values
from neurojax.data.recording import Recording
from neurojax.data.trials import join_responses
from neurojax.data.windows import Windows
from neurojax.describe.grids import check_size, ratio
from neurojax.describe.trains import epoch_edges
from neurojax.describe.trials import Trials, track_of
from neurojax.messages import warn

Table = Float[np.ndarray, "trial neuron"]


class Repeats(NamedTuple):
    """Trials, each in one of the sorted `conditions`. A response that was not observed is NaN."""

    responses: Table
    groups: Int[np.ndarray, " trial"]
    conditions: np.ndarray

    @classmethod
    def of(cls, source: Any, labels: Any, counts: bool = False) -> "Repeats":
        """Unless `counts` are needed, trials of unequal length are scaled to their mean length."""
        lengths: list[int] = []
        if isinstance(source, Recording | Trials):
            responses = totals(source)
            if isinstance(labels, str):
                labels = _labels_of(source, labels)
            responses = _of_one_length(source, responses, counts)
        elif isinstance(labels, str):
            raise TypeError("Only a Recording has named signals. Give one label a trial.")
        else:
            responses, lengths = as_responses(source)
        if len(lengths) > 1 and (labels is None or len(labels) == len(lengths)):
            each = np.arange(len(lengths)) if labels is None else as_values(labels, "labels")
            if len(np.unique(each, axis=0)) < len(each):
                raise ValueError(
                    "Responses with three axes are (condition, repeat, neuron), but these labels "
                    "recur. If they are (trial, time, neuron), sum over time."
                )
            labels = np.repeat(each, lengths, axis=0)
        if labels is None and len(responses) > 1:
            return cls(responses, np.zeros(len(responses), np.int64), np.zeros(1))
        labels = as_values([0] if labels is None else labels, "labels")
        if len(labels) != len(responses):
            raise ValueError(
                f"The responses are {responses.shape}, as (trial, neuron), but the labels are "
                f"{labels.shape}. Give one label a trial; transpose (neuron, trial)."
            )
        known = ~is_blank(labels).reshape(len(labels), -1).any(axis=1)
        labels = labels.ravel() if labels.size == len(labels) else labels
        axis = 0 if labels.ndim > 1 else None
        conditions, index = np.unique(labels[known], axis=axis, return_inverse=True)
        if len(conditions) == known.sum():
            raise ValueError(
                f"The {known.sum()} labelled trials all have different labels. Give labels that "
                "trials share; np.digitize groups a quantity."
            )
        if not known.all():
            warn(f"{(~known).sum()} trials have no label, and are left out.")
        return cls(responses[known], index.ravel(), conditions)

    def sums(self, values: Table) -> Float[np.ndarray, "condition neuron"]:
        """Over the trials of each condition."""
        n = len(self.groups)
        return sparse.csr_array((np.ones(n), (self.groups, np.arange(n)))) @ values

    def centred(self) -> tuple[np.ndarray, np.ndarray, Table]:
        """The numbers of trials and their means, by condition and neuron; and the residuals."""
        seen = ~np.isnan(self.responses)
        n = self.sums(seen)
        means = ratio(self.sums(np.where(seen, self.responses, 0)), n)
        residuals = self.responses - means[self.groups]
        return n, means, np.where(abs(residuals) < 1e-13 * abs(self.responses), 0, residuals)

    def complete(self) -> "Repeats":
        """Only the trials in which every neuron was observed; one that never was is silent."""
        missing = np.isnan(self.responses)
        whole = ~(missing & ~missing.all(axis=0)).any(axis=1)
        if not whole.any():
            raise ValueError("No trial has all the neurons. Take neurons that were seen together.")
        if not whole.all():
            warn(f"{(~whole).sum()} trials lack some neuron's response, and are left out.")
        kept, index = np.unique(self.groups[whole], return_inverse=True)
        return Repeats(np.nan_to_num(self.responses[whole]), index, self.conditions[kept])


def units_of(source: Any) -> Any:
    """The `units` of a recording or of trials; None for bare responses."""
    rec = source.recording if isinstance(source, Trials) else source
    return rec.units if isinstance(rec, Recording) else None


def is_blank(labels: np.ndarray) -> np.ndarray:
    return np.isin(labels, ["", "nan"]) if labels.dtype.kind == "U" else labels != labels


def as_responses(source: Any) -> tuple[Table, list[int]]:
    """In float64, with the lengths of the groups that they came in."""
    if not np.iterable(source) or callable(source):
        raise TypeError(
            "Expected (trial, neuron) responses, a Recording or aligned trials; got "
            f"{type(source).__name__}. For a model, use residual_correlation, tuning_correlation, "
            "fisher_information or mutual_information."
        )
    responses, lengths = join_responses(source)
    if np.isinf(responses).any():
        raise ValueError("responses has infinite values. Set them to NaN to leave them out.")
    return responses.astype(np.float64), lengths


def totals(source: Recording | Trials) -> Table:
    """Each trial's; NaN unless it was observed throughout. In a lone epoch each bin is a trial."""
    if isinstance(source, Recording):
        edges = edges_of(source)
        check_size("Take trials with align.", trials=len(edges), neurons=source.n_neurons)
        sums, seen = Windows(edges[:-1], edges[1:], 0 * edges[1:]).responses(source)
        return np.where(seen == np.diff(edges)[:, None], sums, np.nan)
    n = len(source)
    check_size("Take fewer trials.", trials=n, neurons=source.recording.n_neurons)
    counts = np.empty((n, source.recording.n_neurons))
    for neurons, pieces in source.observed():
        time = np.bincount(pieces.trials, pieces.stop - pieces.start, n)
        whole = time > np.ptp(source.window) * (1 - 1e-6)
        for some in source.batches(neurons, n):
            cells = (pieces.trials * len(some) + np.arange(len(some))[:, None]).ravel()
            each = np.bincount(cells, source.gather(some, pieces)[0], n * len(some))
            counts[:, some] = np.where(whole[:, None], each.reshape(n, -1), np.nan)
    return counts


def edges_of(rec: Recording) -> Int[np.ndarray, " trial+1"]:
    """Of its trials, in bins."""
    edges = epoch_edges(rec)
    return edges if len(edges) > 2 else np.arange(rec.span.start, rec.span.stop + 1)


def _of_one_length(source: Recording | Trials, responses: Table, counts: bool) -> Table:
    if isinstance(source, Trials) or not np.ptp(lengths := np.diff(edges_of(source))):
        return responses
    if counts:
        raise ValueError(
            f"The trials last from {lengths.min() * source.dt:g} to {lengths.max() * source.dt:g} "
            "s, so their counts cannot be compared. Take one window with nj.describe.align."
        )
    return responses * (lengths.mean() / lengths[:, None])


def _labels_of(source: Recording | Trials, name: str) -> np.ndarray:
    """A signal's value in each trial."""
    if isinstance(source, Trials):
        levels, index, _ = source.conditions(name)
        assert levels is not None
        return np.append(levels, "" if levels.dtype.kind == "U" else np.nan)[index]
    edges, track = edges_of(source), track_of(source, name)
    values = source.resampled(name, "label")[source.span.start : source.span.stop]
    labels = values[(edges[:-1] + edges[1:]) // 2 - source.span.start]
    if np.mean(abs(values - np.repeat(labels, np.diff(edges), axis=0)) > 0) > 0.1:
        raise ValueError(
            f"Signal {name!r} changes within trials. Give one label a trial, or take windows in "
            "which it holds still with nj.describe.align."
        )
    if track.levels is None:
        return labels
    return np.append(track.levels, "")[np.nan_to_num(labels, nan=-1).astype(int)]
