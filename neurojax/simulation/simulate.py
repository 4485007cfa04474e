"""`simulate` and `stability`: a model's parameters in, recordings or runaways out."""

from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from neurojax.data.arrays import whole_number
from neurojax.data.recording import Recording
from neurojax.fitting.reports import some_units
from neurojax.fitting.result import Fit
from neurojax.messages import listing, warn
from neurojax.model.binding import spread_chunks
from neurojax.model.glm import GLM
from neurojax.model.problem import Params
from neurojax.simulation.continuous import SCALE
from neurojax.simulation.simulator import Simulation, Simulator

MAX_REPEATS = 100_000
_IMPLAUSIBLE = 2500.0  # Hz
_PILOT_BINS, _PILOT_REPEATS = 2**16, 12


class Stability(NamedTuple):
    """How prone each neuron is to run away.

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

    The result is one `Recording` of `rec`'s shape, `(time, neuron)`; with `repeats`, a list of
    them.

    Args:
        fit: A fit; or a `GLM`, with all its `params`.
        rec: Its responses are not used. The default is the fit's training data.
        params: Like `fit.params`, in place of some or all of them. They broadcast.
        repeats: Return a list of so many, drawn side by side.
        max_rate: In Hz. A neuron has not run away until it sustains this; the default is 200.
    """
    count = 1 if repeats is None else whole_number(repeats, "repeats", 1, MAX_REPEATS)
    simulator = Simulator(fit, rec, params, max_rate, count)
    made = simulator.recordings(whole_number(seed, "seed"))
    _warn_of_runaways(made, bool(simulator.process.loops))
    if params and simulator.process.family.counts:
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
    simulator = Simulator(fit, rec, params, max_rate, _PILOT_REPEATS)
    scored = np.asarray(simulator.process.problem.design.scored)
    chunks = np.unique(spread_chunks(scored, _PILOT_BINS // scored.shape[1])).tolist()

    def pilot(rng: Any) -> np.ndarray:
        return deque(simulator.draw(rng, chunks), maxlen=1)[0][1].times

    counts = np.vstack(simulator.batches(pilot, whole_number(seed, "seed")))
    # Escapes come in clusters. So where a run saw none, that says more than their number.
    spared, share = np.mean(counts == 0, axis=0), scored[chunks].sum() / scored.sum()
    chance = 1 - spared ** (1 / share)
    seconds = len(counts) * scored[chunks].sum() * simulator.rec.dt
    total = counts.sum(axis=0)
    return Stability(chance, chance >= 0.25, np.where(total, seconds / total.clip(1), np.inf))
