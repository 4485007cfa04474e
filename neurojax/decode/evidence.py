"""A model and responses, as a likelihood for each window, in blocks of bounded size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from neurojax.coding.encoding import Encoding
from neurojax.data.recording import Recording
from neurojax.data.windows import Windows
from neurojax.decode.likelihood import Binned, Likelihood, Summed, Totals
from neurojax.decode.rest import DIGESTS, Rest, Runaways
from neurojax.fitting.device import Device
from neurojax.model.binding import numbers_a_bin, power_of_two
from neurojax.model.families import Bernoulli, Binomial, Gaussian, NegativeBinomial, Poisson

_RESULTS, _INPUTS = 2**19, 2**21  # numbers in a block
_FEW_EDGES = 64


class Reader(NamedTuple):
    """A likelihood, and how to get its data for some windows, each of so many numbers."""

    likelihood: Likelihood
    fetch: Callable[[Int[np.ndarray, " window"]], Any]
    numbers: int


class Block(NamedTuple):
    """Consecutive windows. Their data are padded to `size`, with repeats of the last."""

    reader: Reader
    windows: slice
    size: int

    @property
    def indices(self) -> Int[np.ndarray, " size"]:
        return np.minimum(self.windows.start + np.arange(self.size), self.windows.stop - 1)

    @property
    def length(self) -> int:
        return self.windows.stop - self.windows.start

    def data(self) -> Any:
        return self.reader.fetch(self.indices)


@dataclass(frozen=True)
class Evidence:
    """The `readers`, and which of them serves each window."""

    readers: list[Reader]
    choice: Int[np.ndarray, " window"]

    @classmethod
    def of(cls, reader: Reader, n_windows: int) -> "Evidence":
        return cls([reader], np.zeros(n_windows, dtype=int))

    def blocks(self, n_results: int) -> list[Block]:
        """For so many results a window."""
        blocks = []
        edges = np.flatnonzero(np.diff(self.choice, prepend=-1, append=-1))
        lengths, kinds = np.diff(edges), self.choice[edges[:-1]]
        for (start, stop), kind in zip(pairwise(edges.tolist()), kinds, strict=True):
            reader = self.readers[kind]
            most = min(_RESULTS / n_results, _INPUTS / reader.numbers, 2**13)
            size = power_of_two(min(most, lengths[kinds == kind].max()))
            firsts = range(start, stop, size)
            blocks += [Block(reader, slice(i, min(i + size, stop)), size) for i in firsts]
        return blocks


def totals_in(rec: Recording, windows: Windows) -> Callable[[np.ndarray], Totals]:
    """What fetches totals straight from the responses."""

    def fetch(indices: Int[np.ndarray, " window"]) -> Totals:
        totals = windows.some(slice(indices[0], indices[-1] + 1)).responses(rec)
        return Totals(*(values[indices - indices[0]] for values in totals))

    return fetch


class FitEvidence:
    """Picks the quickest exact form of a fit's likelihood."""

    def __init__(
        self, encoding: Encoding, rec: Recording, windows: Windows, runaways: Runaways
    ) -> None:
        self.encoding, self.rec, self.windows, self.runaways = encoding, rec, windows, runaways

    def __call__(self) -> Evidence:
        """Totals where they suffice: not where an epoch's edge cuts a filter of the signal."""
        rec, windows, encoding = self.rec, self.windows, self.encoding
        back, ahead = np.max([(0, 0), *(term.feature.reach for term in encoding.settled)], axis=0)
        cut = windows.start - back < rec.bins.edges[windows.epoch]
        cut |= windows.stop + ahead > rec.bins.edges[windows.epoch + 1]
        summed = self._summed()
        if summed is None or cut.all() or np.diff(cut).sum() > _FEW_EDGES + len(cut) / 2**10:
            return Evidence.of(self._binned(), len(cut))
        return Evidence([summed, self._binned()] if cut.any() else [summed], cut.astype(int))

    def _summed(self) -> Reader | None:
        encoding, family = self.encoding, self.encoding.family
        known = type(family) in (Poisson, NegativeBinomial, Binomial, Bernoulli, Gaussian)
        digest = DIGESTS.get((type(family), encoding.link))
        if encoding.mixed or family.attempts_signal or not known:
            return None
        if encoding.rest.constant:
            fetch = totals_in(self.rec, self.windows)
        elif digest:
            fetch = partial(self.runaways.read, self._rest, digest)
        else:
            return None
        return Reader(Summed(encoding.code), fetch, 2 * self.rec.n_neurons)

    def _binned(self) -> Reader:
        encoding, design = self.encoding, self._rest.whole
        steady = [term for term in encoding.settled if term.feature.reach == (0, 0)]
        varying = [term for term in encoding.reading if all(term is not t for t in steady)]
        effects = encoding.effect(steady), encoding.effect(varying, design) if varying else None
        numbers = 2 * self.rec.n_neurons * design.scored.shape[1]
        return Reader(Binned(*effects), partial(self.runaways.read, self._rest, None), numbers)

    @cached_property
    def _rest(self) -> Rest:
        """With a chunk for each window."""
        longest, layout = np.max(self.windows.stop - self.windows.start), self.encoding.fit.layout
        device, needed = Device.default(self.encoding.fit.memory), 16 * numbers_a_bin(layout)
        device.check_room(needed * longest, f"windows of {longest:,} bins", "shorter ones")
        return Rest.of(self.encoding, self.rec, self.windows)
