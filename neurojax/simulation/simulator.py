"""The checked arguments of a simulation, and the recordings that are made from what it draws."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import jax
import numpy as np

from neurojax.data.points import Points, Stretches
from neurojax.data.recording import Recording
from neurojax.data.responses import Coverage, DenseResponses
from neurojax.describe.trains import coverage_of
from neurojax.fitting.device import exact_arithmetic, in_threads
from neurojax.fitting.result import Fit
from neurojax.model.families import Renewal
from neurojax.model.glm import GLM
from neurojax.model.layout import Layout
from neurojax.model.problem import Params
from neurojax.simulation import independent, stepping
from neurojax.simulation.continuous import check_size, renewal_times
from neurojax.simulation.process import Drawn, Process
from neurojax.simulation.runaways import Limits, Runaways
from neurojax.table import Table, labels

_MAX_VALUES = 2**31  # of responses that are kept bin by bin


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Recording):
    """A recording that a model made.

    Attributes:
        runaways: The `unit`s that ran away, each with the `time` in seconds when it first did, and
            the `count`.
    """

    runaways: Any = None


class Simulator:
    """So many `repeats` of a fit, or of a model with `params`, on a recording."""

    def __init__(
        self, source: Any, rec: Any, params: Params | None, max_rate: float | None, repeats: int
    ) -> None:
        if max_rate is not None and not 0 < max_rate < 1e12:
            raise ValueError(f"max_rate must be a positive number of Hz; got {max_rate!r}.")
        if isinstance(source, Fit):
            rec, totals = source.recording if rec is None else rec, source.solution.totals
            source.check(rec)
            layout, family = source.layout, source.model.family
            if (source.status == "skipped").any():
                raise ValueError("The fit is of only some targets. Join it with the others first.")
            given, fitted = source.params | (params or {}), source.solution.fitted
            usual = (
                totals.response if family.counts else totals.sum_of_squares
            ) / totals.n_bins.clip(1)
            # Were its training data drawn with this seed, a fit would meet the same noise again.
            self._salt = zlib.crc32(source.recording.spike_counts.tobytes())
        elif isinstance(source, GLM):
            layout, family, given, self._salt = source.freeze(rec), source.family, params or {}, 0
            fitted, usual = np.ones(rec.n_neurons, dtype=bool), np.zeros(rec.n_neurons)
        else:
            raise TypeError(f"Pass a fit, or a GLM with params=; got {type(source).__name__}.")
        family.check_attempts(rec)
        params = _complete(given, layout, family.extra_parameters)
        usual = usual if family.counts else np.sqrt(np.maximum(usual, family.noise(params)))
        limits = Limits.of(family, rec.dt, usual, max_rate)
        self.process = Process.of(layout, family, params, rec, limits, fitted, repeats)
        self.rec, self._repeats, self._n_spikes = rec, repeats, 0.0
        self._renewal = isinstance(family, Renewal)
        self._stationary = self._renewal and layout.constant
        self._timed = self._renewal or (family.counts and rec.exact is not None)

    def batches(self, function: Callable[[Any], Any], seed: int) -> list[Any]:
        """`function(rng)` for enough batches. A scan fills one core, so those run in threads."""
        n_batches = -(-self._repeats // self.process.repeats)
        rngs = np.random.default_rng([seed, self._salt]).spawn(n_batches)
        return in_threads(function, rngs) if self.process.loops else list(map(function, rngs))

    def draw(self, rng: Any, chunks: Sequence[int]) -> Iterator[tuple[Drawn, Runaways]]:
        """One batch, chunk by chunk."""
        with exact_arithmetic():
            process = jax.device_put(self.process)
        method = stepping if process.loops or self._renewal else independent
        return method.draw(process, rng.integers(2**63), chunks)

    def recordings(self, seed: int) -> list[Simulation]:
        """One for each repeat."""
        rec, process = self.rec, self.process
        if not self._timed and self._repeats * len(rec.bins) * rec.n_neurons > _MAX_VALUES:
            raise ValueError(
                f"{self._repeats} repeats of {len(rec.bins)} bins and {rec.n_neurons} neurons are "
                f"over {_MAX_VALUES:,} responses. Ask for fewer at a time, with different seeds."
            )
        stretches = rec.stretches(process.problem.scored)
        stretches = Stretches(*(part[process.fitted[stretches.neurons]] for part in stretches))
        # A bin in which nothing could be drawn is unobserved, rather than silent.
        cuts = stretches.neurons.searchsorted(np.arange(1, rec.n_neurons))
        drawn = coverage_of(np.split(np.column_stack(stretches[1:]), cuts), rec.n_bins)
        recording = partial(self._recording, drawn)

        def batch(rng: Any) -> list[Simulation]:
            each, runaways = (
                self._renewed(stretches, rng) if self._stationary else self._binned(rng)
            )
            return list(map(recording, each, *runaways))

        return [made for some in self.batches(batch, seed) for made in some][: self._repeats]

    def _binned(self, rng: Any) -> tuple[list[Any], Runaways]:
        """Each repeat's spikes, or else its responses in every bin."""
        rec, process, parts = self.rec, self.process, list[Any]()
        rows, chunks = process.problem.rows, range(int(process.problem.design.n_chunks))
        for drawn, runaways in self.draw(rng, chunks):  # noqa: B007  # the last counts them all
            if self._timed:
                parts.append(self._spikes(drawn, len(parts) * len(drawn.responses), rng))
            else:
                counts = process.family.counts
                parts.append(
                    DenseResponses.of(drawn.responses).values if counts else drawn.responses
                )
        if self._timed:
            where, trains, phases = map(np.concatenate, zip(*parts, strict=True))
            bins = process.problem.by_row(np.arange(rec.span.start, rec.span.stop)).ravel()
            return self._points(trains, bins[where], phases), runaways
        around = (rec.span.start, len(rec.bins) - rec.span.stop), (0, 0)
        return [np.pad(x, around) for x in np.concatenate(parts)[rows].swapaxes(0, 1)], runaways

    def _spikes(self, drawn: Drawn, first: int, rng: Any) -> tuple[np.ndarray, ...]:
        """Each one's row, its train among the repeats and neurons, and its phase in the bin."""
        n_trains = drawn.responses[0].size
        if drawn.times is not None:
            places = np.flatnonzero(~np.isnan(drawn.times))
            where, phases = np.divmod(drawn.times.ravel()[places], 1)
            self._count(len(places))
            return first + where.astype(int), places % n_trains, phases
        places = np.flatnonzero(drawn.responses > 0)
        counts = drawn.responses.ravel()[places].astype(int)
        self._count(counts.sum())
        where, trains = np.divmod(places.repeat(counts), n_trains)
        return first + where, trains, rng.random(len(trains))

    def _renewed(self, stretches: Stretches, rng: Any) -> tuple[list[Points], Runaways]:
        """At a constant rate, a renewal process needs no pass over the bins."""
        process, (repeats, n) = self.process, self.process.lanes
        neurons, first, stop = (np.tile(part, repeats) for part in stretches)
        rates = np.exp(process.params.get("intercept", np.zeros(n)).clip(-700, 600))[neurons]
        lengths, law = rates * (stop - first), jax.tree.map(lambda x: x[neurons], process.law)
        self._count(lengths.sum())
        which, times = renewal_times(law, lengths, process.family.renews, rng)
        bins, phases = np.divmod(times / rates[which], 1)
        bins = np.minimum(first[which] + bins.astype(int), stop[which] - 1)
        trains = which // len(stretches.first) * n + neurons[which]
        return self._points(trains, bins, phases), Runaways.none(process.lanes)

    def _points(self, trains: np.ndarray, bins: np.ndarray, phases: np.ndarray) -> list[Points]:
        """Sorted, by packing each spike into one integer."""
        rec, (repeats, n) = self.rec, self.process.lanes
        bits = min(62 - (repeats * n * len(rec.bins)).bit_length(), 30)
        packed = np.sort((trains * len(rec.bins) + bins << bits) + (phases * 2**bits).astype(int))
        trains, bins = np.divmod(packed >> bits, len(rec.bins))
        times = rec.bins.starts(bins) + (packed % 2**bits + 0.5) * (rec.dt / 2**bits)
        edges = np.searchsorted(trains, np.arange(repeats * n + 1))
        each = (edges[i * n : (i + 1) * n + 1] for i in range(repeats))
        return [Points(times[e[0] : e[-1]], bins[e[0] : e[-1]], e - e[0]) for e in each]

    def _count(self, n_spikes: float) -> None:
        self._n_spikes += n_spikes
        check_size(self._n_spikes)

    def _recording(
        self, coverage: Coverage | None, responses: Any, counts: np.ndarray, rows: np.ndarray
    ) -> Simulation:
        """`counts` and `rows` are of its runaways."""
        rec, who = self.rec, np.flatnonzero(counts)
        who = who[np.argsort(rows[who], kind="stable")]
        bins = rec.span.start + np.searchsorted(self.process.problem.rows, rows[who])
        units = labels(rec.unit_ids[i] for i in who)
        runaways = Table(unit=units, time=rec.bins.starts(bins), count=counts[who])
        exact = responses if self._timed else None
        store = exact.sparse() if exact else DenseResponses(responses)
        kept = {field.name: getattr(rec, field.name) for field in fields(Recording)}
        new: Any = {"store": store, "exact": exact, "coverage": coverage, "left_out": {}}
        return Simulation(**(kept | new), runaways=runaways)


def _complete(given: Params, layout: Layout, extra: tuple[str, ...]) -> Params:
    """Every parameter, at its full shape."""
    like = layout.unpack(layout.initial()) | {name: np.ones(layout.n_neurons) for name in extra}
    shapes = {name: jax.tree.map(np.shape, value) for name, value in like.items()}
    modules = {term.name: like[term.name] for term in layout.terms if term.is_module}
    if set(given := modules | given) != set(like):
        raise ValueError(f"params must have the names and shapes {shapes}; got {list(given)}.")
    params = {}
    for name, template in like.items():
        try:
            params[name] = jax.tree.map(
                lambda full, x: np.broadcast_to(np.asarray(x, float), full.shape),
                template,
                given[name],
            )
        except (ValueError, TypeError):
            raise ValueError(
                f"params[{name!r}] must be numbers that broadcast to {shapes[name]}, neuron first."
            ) from None
        values = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params[name])])
        least = 0.0 if name in extra else -np.inf
        least = 1e-300 if name in layout.slices and layout[name].is_shape else least
        if not (np.isfinite(values) & (values >= least)).all():
            raise ValueError(f"params[{name!r}] must be finite{', and positive' * (least >= 0)}.")
    return params
