"""What is measured of each neuron, once, for the report's words, tables and plots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from neurojax.analysis.connectivity import Connectivity, connectivity
from neurojax.analysis.duplicates import duplicates
from neurojax.analysis.hypotheses import wald_test
from neurojax.data.recording import Recording
from neurojax.fitting.result import Fit
from neurojax.goodness.rescaling import TimeRescaling, time_rescaling
from neurojax.table import Table

Values = Float[np.ndarray, " neuron"]

_HESSIAN_OPERATIONS = 1e12  # some seconds on two cores
_WIDEST = 600  # weights, beyond which inverting the Hessians costs more than making them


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


def stated(name: str, tail: float) -> str:
    """A p-value or a q-value. The tests' laws are asymptotic, so the tiniest are all alike."""
    return f"{name} < 1e-10" if tail < 1e-10 else f"{name} = {tail:.2g}"
