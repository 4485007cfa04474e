"""Spike times as users bring them, checked and put into bins."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from neurojax.data.arrays import TICKS_PER_SECOND, as_times, has_unit
from neurojax.data.binning import Bins, as_intervals
from neurojax.data.limits import within_limit
from neurojax.data.points import Points
from neurojax.data.responses import Coverage
from neurojax.messages import listing, warn

_CURE = 'If the spike times are not in seconds, pass unit="ms", unit="us" or sample_rate=.'
_SLOW = 0.2  # Hz; in a real recording the busiest unit is seldom slower
_FAST = 2000.0  # Hz
_ENOUGH = 50  # spikes, to judge their unit by
_HOUR = 3600.0


def checked_rate(unit: str, sample_rate: float | None) -> float:
    """The ticks a second of the spike times."""
    if unit not in TICKS_PER_SECOND:
        raise ValueError(f'unit must be "s", "ms" or "us"; got {unit!r}.')
    if sample_rate is not None and (unit != "s" or not 0 < sample_rate < np.inf):
        raise ValueError("sample_rate must be a positive number of Hz, given without unit=.")
    return float(sample_rate or TICKS_PER_SECOND[unit])


@dataclass(frozen=True, eq=False)
class SpikeTrains:
    """Each unit's sorted spike times, in ticks of `1 / rate` seconds."""

    unit_ids: tuple[Hashable, ...]
    trains: list[np.ndarray]
    rate: float
    repeats: list[int]  # how many of each unit's times equal the one before

    @classmethod
    def parse(
        cls,
        spikes: Any,
        unit: str,
        sample_rate: float | None,
    ) -> "SpikeTrains":
        """Check the arguments of `Recording.from_spikes`."""
        rate = checked_rate(unit, sample_rate)
        named, shape = hasattr(spikes, "items"), list(getattr(spikes, "shape", ()))
        if len(shape) == 2 and (named or shape[1] <= min(2, shape[0] - 1)):
            raise ValueError(
                f"spikes is a table of shape {tuple(shape)}. Give an array of times for each "
                "unit, as in {u: times[units == u] for u in np.unique(units)}; for one unit, pass "
                "[times]."
            )
        if not named and len(spikes) and not any(map(np.iterable, spikes)):
            raise ValueError(
                "spikes must hold an array of times for each unit. For one unit, pass [times]."
            )
        by_id = dict(spikes.items() if named else enumerate(spikes))
        if not by_id:
            raise ValueError("spikes is empty. Give a list, or a dict by unit id, of time arrays.")
        within_limit(len(by_id), "units", "spikes")
        within_limit(sum(getattr(t, "size", 0) for t in by_id.values()), "spikes", "The input")
        trains, repeats = [], []
        for unit_id, times in by_id.items():
            train = as_times(times, f"The spike times of unit {unit_id!r}")
            if has_unit(times):  # it is in seconds by now
                train = train * rate
            rising = (train[1:] > train[:-1]).all()
            trains.append(train := train if rising else np.sort(train))
            repeats.append(0 if rising else int((train[1:] == train[:-1]).sum()))
        return cls(tuple(by_id), trains, rate, repeats)

    @property
    def extent(self) -> tuple[float, float]:
        """The first and the last spike, in seconds."""
        ends = [float(t) / self.rate for train in self.trains for t in (*train[:1], *train[-1:])]
        if not ends:
            raise ValueError("There are no spikes to take the duration from. Pass epochs=.")
        return min(ends), max(ends)

    def default_epoch(self, dt: float) -> Float[np.ndarray, "1 2"]:
        """From the bin of the first spike to that of the last, with edges at multiples of `dt`."""
        first, last = self.extent
        if self.is_slow():
            whole = self.rate == 1 and all((train % 1 == 0).all() for train in self.trains)
            message = f"{self._describe()} {_CURE} If the times are right, pass epochs=."
            if last - first > (1 if whole else 6) * _HOUR:
                raise ValueError(message)
            if last - first > _HOUR or (whole and self._most >= _ENOUGH):
                warn(message)
        origin = np.floor(first / dt) - 1
        generous = Bins.from_epochs(np.array([[origin * dt, last + 2 * dt]]), dt)
        ends = [generous.locate(t[[0, -1]], self.rate)[0] for t in self.trains if len(t)]
        return (origin + np.array([[np.min(ends), np.max(ends) + 1]])) * dt

    def locate(self, bins: Bins, coverage: Coverage | None) -> tuple[Points, dict[str, int]]:
        """The spikes that are in bins, and how many were left out for each reason."""
        total = sum(map(len, self.trains))
        times, indices, edges = np.empty(total), np.empty(total, np.int64), [0]
        partial = unobserved = 0
        for neuron, train in enumerate(self.trains):
            ticks, index, in_partial_bins = bins.locate_sorted(train, self.rate)
            partial += in_partial_bins
            if coverage is not None:
                seen = coverage.observed[coverage.stretch(index), neuron]
                ticks, index, unobserved = ticks[seen], index[seen], unobserved + int((~seen).sum())
            edges.append(edges[-1] + len(ticks))
            own = slice(*edges[-2:])
            times[own], indices[own] = ticks, index
            if self.rate != 1:
                times[own] /= self.rate
        points = Points(times[: edges[-1]], indices[: edges[-1]], np.array(edges))
        outside = total - edges[-1] - partial - unobserved
        self._check_scale(bins, outside)
        self._warn_of_faults(bins.dt)
        left_out = {
            "outside the epochs": outside,
            "in partial bins": partial,
            "while their unit was unobserved": unobserved,
        }
        return points, left_out

    def coverage(self, observed: Mapping[Hashable, ArrayLike], bins: Bins) -> Coverage | None:
        """The bins whose centres lie in each unit's intervals; all, for a unit not named."""
        known = set(self.unit_ids)
        if unknown := [unit for unit in observed if unit not in known]:
            raise ValueError(f"observed= names units that spikes lacks: {listing(unknown)}.")
        centres = bins.centres()

        def ranges(unit: Hashable) -> np.ndarray:
            if unit not in observed:
                return np.array([[0, len(bins)]])
            if not np.size(observed[unit]):
                return np.empty((0, 2), int)
            return np.searchsorted(centres, as_intervals(observed[unit], f"observed[{unit!r}]"))

        coverage = Coverage.from_ranges([ranges(unit) for unit in self.unit_ids])
        return None if (coverage.n_bins(range(len(bins))) == len(bins)).all() else coverage

    @property
    def _most(self) -> int:
        return max(map(len, self.trains))

    def is_slow(self) -> bool:
        """Whether even the busiest unit fires so seldom that the times may be in another unit."""
        first, last = self.extent
        return self._most < _SLOW * (last - first)

    def _describe(self) -> str:
        first, last = self.extent
        extent = f"The spikes run from {first:.6g} to {last:.6g} s"
        return f"{extent}, and the busiest unit has {self._most}."

    def _check_scale(self, bins: Bins, outside: int) -> None:
        """Catch spike times and epochs that are in different units."""
        total = sum(map(len, self.trains))
        if not total:
            return
        (first, last), start, stop = self.extent, bins.epochs[0, 0], bins.epochs[-1, 1]
        epochs = f"The epochs run from {start:.6g} to {stop:.6g} s"
        far_and_slow = last - first > 30 * (stop - start) and self.is_slow()
        if outside == total or (outside > 0.95 * total and far_and_slow):
            raise ValueError(
                f"{self._describe()} {epochs}, and hold {total - outside} of {total} spikes. "
                f"{_CURE} Epochs are in seconds, on the same clock."
            )
        if total >= 100 and last - first < 0.01 * len(bins) * bins.dt:
            warn(
                f"{self._describe()} {epochs}, so they are almost empty. Check unit= and "
                "sample_rate=; epochs are always in seconds."
            )
        elif self.rate != 1 and self._most > max(_FAST * (last - first), _ENOUGH):
            warn(f"{self._describe()} No neuron fires so fast. Check unit= and sample_rate=.")

    def _warn_of_faults(self, dt: float) -> None:
        repeats = np.array(self.repeats)

        def too_coarse(times: np.ndarray) -> int:
            return int((np.spacing(np.abs(times)) > dt * self.rate / 4).sum())

        floats = [train for train in self.trains if train.dtype.kind == "f" and len(train)]
        coarse = sum(too_coarse(train) for train in floats if too_coarse(train[[0, -1]]))
        findings = []
        if repeats.any():
            units = listing(self.unit_ids[i] for i in np.flatnonzero(repeats))
            findings.append(
                f"{repeats.sum()} duplicate spike times (units {units}) are each counted; "
                "remove them if the sorter found them twice."
            )
        if coarse:
            findings.append(
                f"{coarse} spike times are stored too coarsely (float32?) for dt={dt:g}, and may "
                "fall in the wrong bin; pass the original float64 times or integer samples."
            )
        if findings:
            warn(" ".join(findings))
