"""Which neurons fit badly, and why, in plain words."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool

from neurojax.messages import counted, listing
from neurojax.report.evidence import Evidence, stated

Verdict = Literal["not fitted", "too few spikes", "poor", "check", "good"]
PRECEDENCE: tuple[Verdict, ...] = ("not fitted", "too few spikes", "poor", "check", "good")

FEW_TO_FIT, FEW_TO_JUDGE = 50, 20  # spikes
FALSE_DISCOVERY_RATE = 0.05
LEAST_KS = 0.05  # with thousands of spikes, any smaller distance is significant too
_LEAST_LOSS, _LEAST_TOTAL_LOSS = 0.02, 5.0  # bits a spike; and in all, which chance seldom gives
_DRIFT, _DRIFT_DEVIATIONS, _MISS_DEVIATIONS = 2.0, 5.0, 3.0


class Finding(NamedTuple):
    """One kind of fault: what it means in general, and `detail(neuron)` for each that has it."""

    verdict: Verdict
    title: str
    meaning: str
    which: Bool[np.ndarray, " neuron"]
    detail: Callable[[int], str]
    severity: np.ndarray | None = None

    @property
    def neurons(self) -> list[int]:
        """Those that have it, the worst first."""
        each = np.flatnonzero(self.which)
        return (each if self.severity is None else each[np.argsort(-self.severity[each])]).tolist()


def findings(evidence: Evidence) -> list[Finding]:
    """Those that some neuron has. One with no fit, or too few spikes to judge, is not tested."""
    found = list(_unjudged(evidence))
    judged = ~np.any([finding.which for finding in found], axis=0)
    tests = [_worse, _rejected, _drifting] if evidence.counts else [_worse]
    found += [f._replace(which=f.which & judged) for test in tests for f in test(evidence)]
    found += _faults(evidence)
    order = ["poor", "check", "too few spikes", "not fitted"]
    return sorted((f for f in found if f.which.any()), key=lambda f: order.index(f.verdict))


def verdicts(found: list[Finding], n_neurons: int) -> np.ndarray:
    """A word for each neuron."""
    ranks = np.full(n_neurons, PRECEDENCE.index("good"))
    for finding in found:
        ranks[finding.which] = ranks[finding.which].clip(max=PRECEDENCE.index(finding.verdict))
    return np.array(PRECEDENCE)[ranks]


def _unjudged(evidence: Evidence) -> Iterator[Finding]:
    status, table = evidence.fit.status, evidence.measures
    for word, title, meaning in [
        ("silent", "Silent", "There is no response in the training data, so nothing to fit."),
        ("unobserved", "Not observed", "No bin of the training data was observed."),
        ("skipped", "Not a target", "Left out of the fit, except as a source of coupling."),
    ]:
        yield Finding("not fitted", title, meaning, status == word, meaning.format)
    idle = evidence.fit.solution.idle
    absent = (evidence.totals.n_bins == 0) & ~idle
    meaning = "No held-out bin was observed. To judge it on its training data, hold nothing out."
    yield Finding("check", "Not observed when held out", meaning, absent, meaning.format)
    if not evidence.counts:
        return
    trained, judged = table["training_spikes"], evidence.column("spikes")
    held = evidence.held_out is not None
    yield Finding(
        "too few spikes",
        "Too few spikes",
        f"Under {FEW_TO_FIT} spikes to fit{f', or under {FEW_TO_JUDGE} held out' * held}. The "
        "filters are mostly the penalty's, and the score is mostly chance.",
        ((trained < FEW_TO_FIT) | (judged < FEW_TO_JUDGE)) & ~idle & ~absent,
        lambda n: f"{counted(trained[n], 'spike')} to fit{f', and {judged[n]} held out' * held}.",
    )


def _worse(evidence: Evidence) -> Iterator[Finding]:
    if evidence.held_out is None:
        return
    bits, trained = evidence.column("bits"), evidence.fit.score()
    amount = evidence.column("spikes") if evidence.counts else evidence.held_out.n_bins
    each = "spike" if evidence.counts else "bin"
    yield Finding(
        "poor",
        "Worse than a constant",
        "On held-out data the model predicts clearly worse than the training mean does. It has "
        "overfitted, or the neuron has changed. Try fewer functions or a stronger penalty.",
        (bits < -_LEAST_LOSS) & (bits * amount < -_LEAST_TOTAL_LOSS),
        lambda n: f"{bits[n]:.3g} bits a {each} held out, against {trained[n]:.3g} in training.",
        -bits,
    )


def _rejected(evidence: Evidence) -> Iterator[Finding]:
    from scipy.stats import false_discovery_control  # scipy.stats takes a while to import

    test = evidence.rescaling
    q_values, tested = np.ones_like(test.p_value), np.isfinite(test.p_value)
    if tested.any():
        q_values[tested] = false_discovery_control(test.p_value[tested])
    yield Finding(
        "poor",
        "Spike timing not captured",
        f"Time rescaling rejects the model at a false-discovery rate of {FALSE_DISCOVERY_RATE:.0%}"
        f", with a KS distance over {LEAST_KS}. Something is missing from it, such as a signal, "
        "a longer history or slow changes in rate.",
        (q_values <= FALSE_DISCOVERY_RATE) & (test.ks > LEAST_KS),
        lambda n: (
            f"The KS distance is {test.ks[n]:.2f}, over {len(test.intervals[n]):,} intervals "
            f"({stated('q', q_values[n])})."
        ),
        test.ks,
    )


def _drifting(evidence: Evidence) -> Iterator[Finding]:
    if evidence.held_out is None:
        return
    (after, predicted, n_bins), before = evidence.totals, evidence.measures["rate_hz"]
    seconds = np.maximum(n_bins, 1) * evidence.held_out.dt
    steady = before * seconds

    def deviations(expected: np.ndarray) -> np.ndarray:
        return 2 * np.abs(np.sqrt(after) - np.sqrt(expected.clip(0)))  # of a Poisson count

    far = (after > _DRIFT * steady) | (steady > _DRIFT * after)
    yield Finding(
        "check",
        "Rate changes",
        "The held-out rate is over twice the training rate, or under half, and the model does not "
        "foresee it. Drift of the probe or a change of state can do that, and the score then says "
        "little about the filters.",
        far & (deviations(steady) > _DRIFT_DEVIATIONS) & (deviations(predicted) > _MISS_DEVIATIONS),
        lambda n: f"{before[n]:.3g} Hz in training, and {(after / seconds)[n]:.3g} Hz held out.",
    )


def _faults(evidence: Evidence) -> Iterator[Finding]:
    fit = evidence.fit
    yield Finding(
        "poor",
        "Did not converge",
        "The solver stopped short of the optimum. Allow more passes, or add a penalty.",
        np.isin(fit.status, ["pass limit", "stalled"]),
        lambda n: f"Its status is “{fit.status[n]}”, at pass {fit.passes[n]}.",
    )
    twins = evidence.duplicates
    yield Finding(
        "check",
        "Duplicated spikes",
        "Far too many spikes fall within 0.5 ms of another unit's, so the sorter has probably "
        "counted them twice. Coupling between the two is then an artefact.",
        twins.sum(axis=1) > 0,
        lambda n: f"It shares spikes with {listing(fit.recording.units['unit'][twins[n]])}.",
    )
    loose = fit.solution.identification.unbounded & ~fit.solution.idle[:, None]
    yield Finding(
        "check",
        "Infinite weights",
        "No spike falls under some weights, so they have no finite estimate. Add a penalty.",
        loose.any(axis=1),
        lambda n: f"They are {listing(map(fit.layout.label, np.flatnonzero(loose[n]).tolist()))}.",
    )
