"""`simulate` and `stability`: a model's parameters in, recordings or runaways out."""

import zlib
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from neurojax.data.arrays import whole_number
from neurojax.data.points import Points, Stretches
from neurojax.data.recording import Recording
from neurojax.data.responses import Coverage, DenseResponses, SparseResponses
from neurojax.fitting.reports import some_units
from neurojax.fitting.result import Fit
from neurojax.messages import listing, warn
from neurojax.model.binding import spread_chunks
from neurojax.model.families import Renewal
from neurojax.model.glm import GLM
from neurojax.model.layout import Layout
from neurojax.model.problem import Params
from neurojax.simulation.continuous import SCALE, check_size, renewal_times
from neurojax.simulation.engine import Drawn, Engine
from neurojax.simulation.feedback import Limits, Runaways, feeds_back
from neurojax.table import Table, labels

MAX_REPEATS = 100_000
_MAX_VALUES = 2**31  # of responses that are kept bin by bin
_IMPLAUSIBLE = 2500.0  # Hz
_PILOT_BINS, _PILOT_REPEATS = 2**16, 12


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Recording):
    """A recording that a model made.

    Attributes:
        runaways: The `unit`s that ran away, each with the `time` when it first did and the `count`.
    """

    runaways: Any = None


class Stability(NamedTuple):
    """For each neuron.

    Attributes:
        chance: Of running away in one simulation of the recording.
        likely: Whether that is a quarter or more.
        mean_time: Seconds between runaways; infinite if none was seen.
    """

    chance: Float[np.ndarray, " neuron"]
    likely: Bool[np.ndarray, " neuron"]
    mean_time: Float[np.ndarray, " neuron"]


def simulate(
    fit: Fit | GLM,
    rec: Recording | None = None,
    seed: int = 0,
    *,
    params: Params | None = None,
    repeats: int | None = None,
    max_rate: float | None = None,
) -> Any:
    """A recording with `rec`'s signals and epochs, and responses drawn with feedback.

    A neuron that runs away starts again with an empty past. It is named in a warning, and in the
    result's `runaways`.

    Args:
        fit: A fit; or a `GLM`, with all its `params`.
        rec: Its responses are not used. The default is the fit's training data.
        params: Like `fit.params`, in place of some or all of them. They broadcast.
        repeats: Return a list of so many, drawn side by side.
        max_rate: In Hz. A neuron has not run away until it sustains this; the default is 200.
    """
    count = 1 if repeats is None else whole_number(repeats, "repeats", 1, MAX_REPEATS)
    simulator = Simulator(fit, rec, params, max_rate)
    made = simulator.recordings(whole_number(seed, "seed"), count)
    _warn_of_runaways(made, any(map(feeds_back, simulator.layout.terms)))
    if params and simulator.family.counts:
        rates = made[0].spike_counts / made[0].n_bins / made[0].dt
        if (fast := rates > max(max_rate or 0, _IMPLAUSIBLE)).any():
            warn(
                f"{some_units(made[0].unit_ids, fast)} fire at up to {rates.max():.6g} Hz. "
                f"{SCALE} If the rates are meant, raise max_rate=."
            )
    return made if repeats else made[0]


def _warn_of_runaways(made: list[Simulation], feedback: bool) -> None:
    units, times = (np.concatenate([x.runaways[key] for x in made]) for key in ("unit", "time"))
    firsts: dict[Hashable, float] = {}
    for i in np.argsort(times, kind="stable"):
        firsts.setdefault(units[i], times[i])
    cure = (
        "Each started again with an empty past, so its responses from then on are not the model's. "
        "Give History and Coupling a stronger penalty, or use the softplus link."
        if feedback
        else f"Those bins were left empty. Look for outliers in the signals. {SCALE}"
    )
    if firsts:
        warn(
            f"{len(firsts)} of {made[0].n_neurons} units ran away: "
            f"{listing(f'unit {unit!r} at {time:.6g} s' for unit, time in firsts.items())}. {cure} "
            "If the rates are meant, raise max_rate=. See the result's runaways."
        )


def stability(
    fit: Fit | GLM,
    rec: Recording | None = None,
    seed: int = 0,
    *,
    params: Params | None = None,
    max_rate: float | None = None,
) -> Stability:
    """Which neurons are likely to run away in `simulate`, whose arguments these are.

    It counts escapes in a dozen pilot runs, side by side, over stretches from all through the
    recording. So its cost does not grow with the recording's length.
    """
    simulator = Simulator(fit, rec, params, max_rate)
    engine, rec = simulator.engine(_PILOT_REPEATS), simulator.rec
    scored = np.asarray(engine.problem.design.scored)
    chunks = np.unique(spread_chunks(scored, _PILOT_BINS // scored.shape[1])).tolist()

    def pilot(rng: Any) -> np.ndarray:
        return deque(engine.run(rng.integers(2**63), chunks), maxlen=1)[0][1].times

    counts = np.vstack(engine.batches(pilot, whole_number(seed, "seed"), _PILOT_REPEATS))
    # Escapes come in clusters. So where a run saw none, that says more than their number.
    spared, share = np.mean(counts == 0, axis=0), scored[chunks].sum() / scored.sum()
    chance = 1 - spared ** (1 / share)
    seconds = len(counts) * scored[chunks].sum() * rec.dt
    total = counts.sum(axis=0)
    return Stability(chance, chance >= 0.25, np.where(total, seconds / total.clip(1), np.inf))


class Simulator:
    """Checked arguments."""

    def __init__(
        self, source: Fit | GLM, rec: Any, params: Params | None, max_rate: float | None
    ) -> None:
        if max_rate is not None and not 0 < max_rate < 1e12:
            raise ValueError(f"max_rate must be a positive number of Hz; got {max_rate!r}.")
        if isinstance(source, Fit):
            self.rec = rec = source.recording if rec is None else rec
            source.check(rec)
            self.layout, self.family, totals = (
                source.layout,
                source.model.family,
                source.solution.totals,
            )
            given, self.fitted = source.params | (params or {}), source.status != "unobserved"
            sizes = (
                totals.response
                if self.family.counts
                else np.sqrt(totals.sum_of_squares * totals.n_bins)
            )
            usual = sizes / totals.n_bins.clip(1)
            # Were its training data drawn with this seed, a fit would meet the same noise again.
            self._salt = zlib.crc32(source.recording.spike_counts.tobytes())
        elif isinstance(source, GLM):
            self._salt = 0
            self.rec, self.layout, self.family = rec, source.freeze(rec), source.family
            given, self.fitted = params or {}, np.ones(rec.n_neurons, dtype=bool)
            usual = np.zeros(rec.n_neurons)
        else:
            raise TypeError(f"Pass a fit, or a GLM with params=; got {type(source).__name__}.")
        self.family.check_attempts(rec)
        self.params = _complete(given, self.layout, self.family.extra_parameters)
        if not self.family.counts:
            usual = np.maximum(usual, np.sqrt(self.family.noise(self.params)))
        self.limits = Limits.of(rec.dt, usual, self.family.counts, max_rate)

    def engine(self, repeats: int) -> Engine:
        """For so many at a time."""
        model = self.layout, self.family, self.params
        return Engine.of(*model, self.rec, self.limits, self.fitted, repeats)

    def recordings(self, seed: int, repeats: int) -> list[Simulation]:
        """In batches of one size."""
        rec, family = self.rec, self.family
        timed = isinstance(family, Renewal) or (family.counts and rec.exact is not None)
        if not timed and repeats * len(rec.bins) * rec.n_neurons > _MAX_VALUES:
            raise ValueError(
                f"{repeats} repeats of {len(rec.bins)} bins and {rec.n_neurons} neurons are over "
                f"{_MAX_VALUES:,} responses. Ask for fewer at a time, with different seeds."
            )
        engine = self.engine(repeats)
        stretches = rec.stretches(engine.problem.scored)
        stretches = Stretches(*(part[self.fitted[stretches.neurons]] for part in stretches))
        self._kept, coverage = 0.0, _coverage(rec, stretches)

        def batch(rng: Any) -> list[Simulation]:
            if isinstance(family, Renewal) and self.layout.constant:
                each, runaways = self._stationary(stretches, engine.repeats, rng), None
            else:
                each, runaways = self._drawn(engine, timed, rng)
            tables = (self._table(engine, runaways, i) for i in range(len(each)))
            return list(map(partial(_recording, rec, coverage), each, tables))

        return [x for each in engine.batches(batch, [seed, self._salt], repeats) for x in each][
            :repeats
        ]

    def _drawn(self, engine: Engine, timed: bool, rng: Any) -> tuple[list[Any], Runaways]:
        """Each repeat's spikes, or else its responses in every bin."""
        rec, rows, parts = self.rec, np.asarray(engine.problem.rows), []
        chunks = range(int(engine.problem.design.n_chunks))
        for index, (drawn, runaways) in enumerate(engine.run(rng.integers(2**63), chunks)):  # noqa: B007
            first = index * len(drawn.responses)
            parts.append(self._spikes(drawn, first, rng) if timed else self._compact(drawn))
        if timed:
            where, trains, phases = map(np.concatenate, zip(*parts, strict=True))
            bins = np.zeros(engine.closes.size, int)
            bins[rows] = rec.span
            return self._points(trains, bins[where], phases, engine.repeats), runaways
        responses = np.concatenate(parts)[rows].swapaxes(0, 1)
        around = (rec.span.start, len(rec.bins) - rec.span.stop), (0, 0)
        return [np.pad(each, around) for each in responses], runaways

    def _compact(self, drawn: Drawn) -> np.ndarray:
        return DenseResponses.of(drawn.responses).values if self.family.counts else drawn.responses

    def _spikes(self, drawn: Drawn, first: int, rng: Any) -> tuple[np.ndarray, ...]:
        """Each one's row, its train among the repeats and neurons, and its phase in the bin."""
        n_trains = drawn.responses[0].size
        if drawn.times is not None:
            places = np.flatnonzero(~np.isnan(drawn.times))
            where, phases = np.divmod(drawn.times.ravel()[places], 1)
            self._keep(len(places))
            return first + where.astype(int), places % n_trains, phases
        places = np.flatnonzero(drawn.responses > 0)
        counts = drawn.responses.ravel()[places].astype(int)
        self._keep(counts.sum())
        where, trains = np.divmod(places.repeat(counts), n_trains)
        return first + where, trains, rng.random(len(trains))

    def _stationary(self, stretches: Stretches, repeats: int, rng: Any) -> list[Points]:
        """At a constant rate, a renewal process needs no pass over the bins."""
        family: Any = self.family
        n, law = self.rec.n_neurons, family.interval_law
        neurons, first, stop = (np.tile(part, repeats) for part in stretches)
        rates = np.exp(self.params.get("intercept", np.zeros(n)).clip(-700, 700))[neurons]
        shapes, lengths = (
            self.params.get(law.shape_name, np.ones(n))[neurons],
            rates * (stop - first),
        )
        self._keep(lengths.sum())
        which, times = renewal_times(law, shapes, lengths, family.start == "spike", rng)
        bins, phases = np.divmod(times / rates[which], 1)
        bins = np.minimum(first[which] + bins.astype(int), stop[which] - 1)
        return self._points(
            which // len(stretches.first) * n + neurons[which], bins, phases, repeats
        )

    def _points(
        self, trains: np.ndarray, bins: np.ndarray, phases: np.ndarray, repeats: int
    ) -> list[Points]:
        """Sorted, by packing each spike into one integer."""
        rec, n = self.rec, self.rec.n_neurons
        bits = min(62 - (repeats * n * len(rec.bins)).bit_length(), 30)
        packed = np.sort((trains * len(rec.bins) + bins << bits) + (phases * 2**bits).astype(int))
        trains, bins = np.divmod(packed >> bits, len(rec.bins))
        times = rec.bins.starts(bins) + (packed % 2**bits + 0.5) * (rec.dt / 2**bits)
        edges = np.searchsorted(trains, np.arange(repeats * n + 1))
        each = (edges[i * n : (i + 1) * n + 1] for i in range(repeats))
        return [Points(times[e[0] : e[-1]], bins[e[0] : e[-1]], e - e[0]) for e in each]

    def _keep(self, n_spikes: float) -> None:
        self._kept += n_spikes
        check_size(self._kept)

    def _table(self, engine: Engine, runaways: Runaways | None, repeat: int) -> Table:
        counts, rows = np.zeros((2, 0), int) if runaways is None else (x[repeat] for x in runaways)
        who = np.flatnonzero(counts)
        who = who[np.argsort(rows[who], kind="stable")]
        bins = self.rec.span.start + np.searchsorted(engine.problem.rows, rows[who])
        units = labels(self.rec.unit_ids[i] for i in who)
        return Table(unit=units, time=self.rec.bins.starts(bins), count=counts[who])


def _recording(rec: Recording, coverage: Any, responses: Any, runaways: Table) -> Simulation:
    if exact := responses if isinstance(responses, Points) else None:
        store: Any = SparseResponses.of(exact.bins, exact.neurons, rec.n_neurons)
    else:
        store = DenseResponses(responses)
    kept = {field.name: getattr(rec, field.name) for field in fields(Recording)}
    new = {"store": store, "exact": exact, "coverage": coverage, "left_out": {}}
    return Simulation(**(kept | new), runaways=runaways)


def _coverage(rec: Recording, drawn: Stretches) -> Coverage | None:
    """A bin in which nothing could be drawn is unobserved, rather than silent."""
    if np.sum(drawn.stop - drawn.first) == rec.n_neurons * rec.n_bins:
        return None
    cuts = np.searchsorted(drawn.neurons, np.arange(1, rec.n_neurons))
    return Coverage.from_ranges(np.split(np.c_[drawn.first, drawn.stop], cuts))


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
