"""Responses and signals that are already binned, checked and laid end to end."""

from typing import Any

import numpy as np
from jaxtyping import Real

from neurojax.data.arrays import as_values, plain


def _is_list_of_arrays(items: Any, ndim: int) -> bool:
    """Whether `items` is a list of trials, rather than the rows of one array."""
    if not isinstance(items, list | tuple) and getattr(items, "dtype", None) != np.dtype(object):
        return False
    depth = np.ndim(next(iter(items), 0))
    return depth >= ndim or (depth > 0 and len({len(item) for item in items}) > 1)


def join_responses(responses: Any) -> tuple[Real[np.ndarray, "time neuron"], list[int]]:
    """The responses as `(time, neuron)`, for `DenseResponses.of`, and the length of each trial."""
    if _is_list_of_arrays(responses, 2) or np.ndim(responses) == 3:
        trials = list(responses)
    else:
        trials = [responses]
    trials = [plain(trial) for trial in trials]
    trials = [trial[:, None] if trial.ndim == 1 else trial for trial in trials]
    shapes = list(dict.fromkeys(trial.shape for trial in trials))
    if any(len(shape) != 2 for shape in shapes) or len({shape[1] for shape in shapes}) != 1:
        raise ValueError(
            "responses must be (time, neuron), (trial, time, neuron) or a list of (time, neuron) "
            f"trials with the same neurons; got trials of shapes {shapes[:4]}."
        )
    uncopied = len(trials) == 1 and trials[0].dtype.kind == "i"  # it will change its type anyway
    values = trials[0] if uncopied else np.concatenate(trials)
    if values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(
            f"responses must hold numbers; got shape {values.shape} of {values.dtype}."
        )
    return values.view(np.uint8) if values.dtype == bool else values, [len(t) for t in trials]


def join_signal(name: str, signal: Any, lengths: list[int], n_neurons: int) -> np.ndarray:
    """A signal's values, one for each bin (trials end to end) or one for each trial."""
    if _is_list_of_arrays(signal, 1) and [len(trial) for trial in signal] == lengths:
        return np.concatenate([as_values(trial, name) for trial in signal])
    if _is_list_of_arrays(signal, np.iinfo(int).max):
        shape: Any = [np.shape(trial) for trial in signal][:4]
    else:
        values = as_values(signal, name)
        if len(lengths) > 1 and {values.shape[:2]} == {(len(lengths), n) for n in lengths}:
            return values.reshape(-1, *values.shape[2:])
        # A second axis about as long as a trial, or a long last one, is time of the wrong length.
        second = values.shape[1] if values.ndim > 1 else 0
        timelike = max(min(lengths) / 2, 3) < second < 2 * max(lengths) or (
            values.ndim == 2 and second > 64
        )
        if len(values) == sum(lengths) or (len(values) == len(lengths) > 1 and not timelike):
            return values
        if len(lengths) == 1 and values.shape[:2] == (1, *lengths):
            return values[0]
        if len(lengths) == 1 == values.size:
            return values
        shape = values.shape
    trials = f"{len(lengths)} trials of lengths {lengths[:4]}, " if len(lengths) > 1 else ""
    raise ValueError(
        f"Signal {name!r} has shape {shape}, but the responses have {trials}shape "
        f"{(sum(lengths), n_neurons)} as (time, neuron). A signal has one value for each bin or "
        "each trial, time first; repeat a long vector for each bin of its trial."
        " If an array is (neuron, time) or (channel, time), transpose it."
    )


def check_orientation(n_bins: int, n_neurons: int) -> None:
    """Refuse sizes that are far likelier to be `(neuron, time)`."""
    if n_neurons > n_bins and (n_neurons > 5000 or n_neurons >= max(100, 4 * n_bins)):
        raise ValueError(
            f"responses has shape {(n_bins, n_neurons)}, which as (time, neuron) is {n_neurons} "
            f"neurons in {n_bins} bins. If it is (neuron, time), transpose it. If it is right, "
            "confirm it by passing any signal with a value for each bin."
        )
