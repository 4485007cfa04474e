"""What is measured of each neuron, once, for the report's words, tables and plots."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.analysis.connectivity import Connectivity, connectivity
from neurojax.analysis.duplicates import duplicates
from neurojax.analysis.hypotheses import wald_test
from neurojax.data.recording import Recording
from neurojax.fitting.result import Fit
from neurojax.goodness.rescaling import TimeRescaling, time_rescaling
from neurojax.report import tallies
from neurojax.report.panels import spread
from neurojax.table import Table

Values = Float[np.ndarray, " neuron"]

_HESSIAN_OPERATIONS = 1e12  # some seconds on two cores
_WIDEST = 600  # weights, beyond which inverting the Hessians costs more than making them
_WINDOWS = 120


@dataclass(frozen=True, eq=False)
class Evidence:
    """A fit, and the data that it is judged on: those held out, or else its training data."""

    fit: Fit
    held_out: Recording | None

    @property
    def judged(self) -> Recording:
        return self.fit.recording if self.held_out is None else self.held_out

    @property
    def counts(self) -> bool:
        """Whether the responses are spikes."""
        return self.fit.model.family.counts

    @property
    def narrow(self) -> bool:
        """Whether every neuron's Hessian, and so bands and p-values, can be afforded."""
        rec, size = self.fit.recording, self.fit.layout.size
        return size <= _WIDEST and 2 * rec.n_bins * size**2 * rec.n_neurons <= _HESSIAN_OPERATIONS

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        """Each neuron's status, rate, spikes and scores, and the family's own parameters."""
        fit, totals = self.fit, self.fit.solution.totals
        parts, found = {"training": fit.table()}, {"status": fit.status}
        if self.held_out is not None:
            parts["held_out"] = fit.table(self.held_out)
        if self.counts:
            seconds = np.where(totals.n_bins, totals.n_bins, np.nan) * fit.recording.dt
            found["rate_hz"] = totals.response / seconds
        names = ["spikes", "bits_per_spike"] if self.counts else ["bits_per_bin"]
        found |= {f"{part}_{name}": parts[part][name] for name in names for part in parts}
        own = [term.name for term in fit.layout.terms if term.is_shape]
        return found | {n: fit.params[n] for n in [*own, *fit.model.family.extra_parameters]}

    def table(self, **more: np.ndarray) -> Table:
        """A row for each neuron: its id and metadata, its `measures`, and any more columns."""
        ours, units = self.measures | more, self.fit.recording.units
        return Table({"unit_" * (name in ours) + name: units[name] for name in units} | ours)

    def column(self, name: str) -> np.ndarray:
        """Of `measures`, on the judged data: `"spikes"`, or `"bits"` for the score."""
        name = name.replace("bits", "bits_per_spike" if self.counts else "bits_per_bin")
        return self.measures[f"{'training' if self.held_out is None else 'held_out'}_{name}"]

    @cached_property
    def rescaling(self) -> TimeRescaling:
        return time_rescaling(self.fit, self.judged)

    @cached_property
    def parts(self) -> list[Recording]:
        """Those to show through time. Data from another recording have a clock of their own."""
        trained, judged = self.fit.recording, self.judged
        return [trained, judged] if judged.span.start == trained.span.stop else [judged]

    @cached_property
    def edges(self) -> Int[np.ndarray, " window+1"]:
        """Of windows that cover the `parts`, in bins."""
        first, stop = self.parts[0].span.start, self.judged.span.stop
        return first + spread(stop - first + 1, _WINDOWS + 1)

    @cached_property
    def through_time(self) -> list[tallies.Tally]:
        """Over those windows, for each of the `parts`."""
        return [tallies.by_time(self.fit, part, self.edges) for part in self.parts]

    @cached_property
    def totals(self) -> tallies.Tally:
        """Over all the judged data."""
        return tallies.Tally(*np.sum(self.through_time[-1], axis=-1))

    @cached_property
    def duplicates(self) -> Bool[np.ndarray, "neuron neuron"]:
        return duplicates(self.fit.recording)

    def p_values(self, name: str) -> Values | None:
        """Of a term's having no effect, if that takes no wide Hessian and no refit."""
        term = self.fit.layout[name]
        if not self.narrow or term.is_module or term.role == "coupling":
            return None
        return wald_test(self.fit, name).p_value

    def connections(self, name: str) -> Connectivity | None:
        """The tests of a coupling term's pairs, if they can be afforded."""
        return connectivity(self.fit, name=name) if self.narrow else None


def unseen(trained: Recording, rec: Recording | None = None) -> Recording | None:
    """The part of `rec` that was not trained on; by default, of all that a split was made from."""
    rec = replace(trained, span=range(len(trained.bins))) if rec is None else rec
    ours, theirs = trained.span, rec.span
    if (
        not np.array_equal(rec.bins.edges, trained.bins.edges)
        or differing(trained, rec, ours).any()
    ):
        return rec  # it is another recording
    later = range(max(ours.stop, theirs.start), theirs.stop)
    rest = later or range(theirs.start, min(ours.start, theirs.stop))
    return replace(rec, span=rest) if rest else None


def differing(first: Recording, second: Recording, span: range) -> Bool[np.ndarray, " neuron"]:
    """The neurons whose responses are not the same in two recordings, over some of the bins."""
    edges = span.start + spread(len(span) + 1, 1000)
    ours, theirs = (each.store.sums(edges[:-1], edges[1:]) for each in (first, second))
    return ~np.isclose(ours, theirs, 1e-9, 0).all(axis=0)


def stated(name: str, tail: float) -> str:
    """A p-value or a q-value. The tests' laws are asymptotic, so the tiniest are all alike."""
    return f"{name} < 1e-10" if tail < 1e-10 else f"{name} = {tail:.2g}"
