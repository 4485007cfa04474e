"""Observed counts, whether they came one a trial or as a table of frequencies."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from neurojax.data.checks import counted
from neurojax.describe.grids import check_size, ratio


class Tally(NamedTuple):
    """Counts, and how many times each was seen."""

    values: Float[np.ndarray, "row *neuron"]
    times: Any

    @classmethod
    def of(cls, counts: Any, frequencies: Any) -> "Tally":
        if (counts is None) == (frequencies is None):
            raise ValueError("Give counts, one a trial; or frequencies=, of 0, 1, 2 and so on.")
        given = counted(frequencies if counts is None else counts, "Counts and frequencies")
        if not (isinstance(given, np.ndarray) and given.ndim and given.size):
            raise ValueError(
                "Give counts as (trial, *neuron), or frequencies as (*neuron, count), outside jit, "
                f"grad and vmap; got shape {given.shape}."
            )
        filled = np.fmax(given, 0)
        if frequencies is None:
            return cls(filled, given == given)
        values = np.broadcast_to(np.arange(float(given.shape[-1])), given.shape)
        return cls(np.moveaxis(values, -1, 0), np.moveaxis(filled, -1, 0))

    @property
    def n(self) -> Float[np.ndarray, " *neuron"]:
        return self.times.sum(axis=0)

    @property
    def total(self) -> Float[np.ndarray, " *neuron"]:
        return self._sum(self.values)

    @property
    def largest(self) -> Float[np.ndarray, " *neuron"]:
        return self.values.max(axis=0, initial=0, where=self.times > 0)

    @property
    def scatter(self) -> Float[np.ndarray, " *neuron"]:
        """The sum of squares about the mean."""
        deviations = self.values - ratio(self.total, self.n)
        return self._sum(np.square(deviations, out=deviations))

    def table(self, width: float = 0) -> Float[np.ndarray, "*neuron count"]:
        """The frequencies of 0, 1, 2 and so on: at least `width` of them."""
        shape, width = self.values.shape[1:], max(width, self.values.max() + 1)
        neurons = self.values[0].size
        check_size("Are these counts, one a trial?", neurons=neurons, counts=width, tables=10)
        places = self.values.astype(int) + int(width) * np.arange(neurons).reshape(shape)
        cells = np.bincount(places.ravel(), self.times.ravel(), neurons * int(width))
        return cells.reshape(*shape, -1)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("t...,t...->...", self.times, values)
