"""A decoder's arguments, checked: the model, the responses, and the windows to cut them into."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from neurojax.coding import stimuli
from neurojax.coding.code import Code
from neurojax.coding.encoding import Encoding, code_of
from neurojax.data.arrays import plain
from neurojax.data.checks import counted, is_traced
from neurojax.data.recording import Recording
from neurojax.data.space import Space
from neurojax.data.windows import Windows
from neurojax.decode.evidence import Evidence, FitEvidence, Reader, totals_in
from neurojax.decode.likelihood import Direct, Summed, Totals, stimulus
from neurojax.decode.rest import Runaways
from neurojax.fitting.device import Device
from neurojax.fitting.result import Fit
from neurojax.messages import listing
from neurojax.model.families import Poisson
from neurojax.model.features import Filtered
from neurojax.model.unknowns import Unknowns


@dataclass(frozen=True)
class Task:
    """What is to be decoded.

    Attributes:
        encoding: For a fit.
        code: For one bin of a recording, or one row of an array; None for a fit on a recording.
        responses: A recording, or an array with a row for each window.
        window: In seconds, or `"trial"`.
    """

    encoding: Encoding | None
    code: Code | None
    responses: Any
    signal: Any
    window: Any
    runaways: Runaways = field(default_factory=Runaways)

    @classmethod
    def of(cls, model: Any, rec: Any, signal: Any, window: Any) -> "Task":
        encoding = Encoding(model, signal) if isinstance(model, Fit) else None
        if not isinstance(rec, Recording):
            if encoding and not encoding.rest.constant:
                raise ValueError(
                    f"The terms {listing(repr(term.name) for term in encoding.rest.terms)} need a "
                    "Recording. To hold them at their median, decode coding.code_of(fit, signal)."
                )
            if isinstance(window, str) or (encoding and window is None):
                raise ValueError("Give window=, the seconds that each row was counted over.")
            code = code_of(model, signal, window)
            return cls(encoding, code, _as_rows(rec, code), signal, code.window)
        if encoding:
            model.check(rec)
            encoding.family.check(rec)
            by_trial = all(map(model.recording.by_trial, encoding.unknowns.names))
            window = ("trial" if by_trial else rec.dt) if window is None else window
            return cls(encoding, None, rec, signal, window)
        code = code_of(model, None, rec.dt)
        if not code.gaussian:
            Poisson().check(rec)
        return cls(None, code, rec, signal, rec.dt if window is None else window)

    @cached_property
    def windows(self) -> Windows:
        if isinstance(self.responses, Recording):
            return Windows.of(self.responses, self.window)
        rows = np.arange(len(self.responses))
        return Windows(rows, rows + 1, 0 * rows)

    @property
    def room(self) -> float:
        """How many numbers may be kept, to save making them again."""
        return Device.default(self.encoding.fit.memory if self.encoding else None).memory / 8 / 6

    @property
    def opens(self) -> Bool[np.ndarray, " window"]:
        return self.windows.opens

    @property
    def n_neurons(self) -> int:
        rec = self.responses
        return rec.n_neurons if isinstance(rec, Recording) else rec.shape[1]

    def space(self, n_dimensions: int | None) -> Space:
        """That of the signal. A tuning function's has as many dimensions as it is given."""
        if self.code is None:
            return self.encoding.unknowns.space  # type: ignore[union-attr]
        if self.encoding:
            space = self.encoding.unknowns.space
        else:
            space = self.code.space(n_dimensions or np.size(self.code.period))
            space = unknowns.space if (unknowns := self._named(space)) else space
        try:
            (n_neurons,) = jax.eval_shape(self.code.mean, stimulus(np.zeros(len(space)))).shape
        except jax.errors.JAXTypeError:
            raise TypeError("The tuning function must be written with jax.numpy.") from None
        if n_neurons != self.n_neurons:
            raise ValueError(
                f"The model gives {n_neurons} rates, but there are {self.n_neurons} neurons. "
                "Responses are (window, neuron), and a tuning function takes one stimulus."
            )
        return space

    @cached_property
    def lag(self) -> int:
        """The bins by which the spikes follow the signal: the centre of its filters' power."""
        if not self.encoding or isinstance(self.window, str) or self.code:
            return 0
        total = moment = 0.0
        for term in self.encoding.reading:
            if not (isinstance(term.feature, Filtered) and self.encoding.unknowns.settle(term)):
                return 0
            power = (self.encoding.params[term.name] @ term.feature.kernel.T) ** 2
            power = power.reshape(len(power), -1, power.shape[-1]).sum(axis=1)
            power = np.abs(self.encoding.usual) ** self.encoding.family.counts @ power
            total += power.sum()
            moment += power @ (term.feature.first + np.arange(len(power)))
        return round(moment / total) if total else 0

    @property
    def times(self) -> Float[np.ndarray, " window"]:
        """Those of the signal that each window tells of."""
        if isinstance(rec := self.responses, Recording):
            return self.windows.times(rec) - self.lag * rec.dt
        return (self.windows.start + 0.5) * self.window

    @property
    def about(self) -> dict[str, Any]:
        """The `window` and `names` of an `Estimate`."""
        names = self.encoding.unknowns.names if self.encoding else self.signal or ()
        window = self.window
        if isinstance(window, str):
            window = np.min(self.windows.stop - self.windows.start) * self.responses.dt
        return {
            "window": None if is_traced(window) else float(window),
            "names": (names,) if isinstance(names, str) else tuple(names),
        }

    def actual(self, space: Space) -> Float[np.ndarray, "window dimension"]:
        """The signal's true value in each window; NaN where that is not known."""
        if (unknowns := self._named(space)) is None:
            return np.full((len(self.opens), len(space)), np.nan)
        return self.windows.means(self.responses, unknowns.values(self.responses), space, self.lag)

    @cached_property
    def trained(self) -> Float[np.ndarray, "bin dimension"] | None:
        """The signal in all the bins of a fit's recording; NaN in those that it did not score."""
        if not self.encoding:
            return None
        fit = self.encoding.fit
        values, scored = self.encoding.unknowns.values(fit.recording), fit.problem.scored
        if scored.all() and len(scored) == len(values):
            return values
        span = fit.recording.span
        scored = np.pad(scored, (span.start, len(values) - span.stop))
        return np.where(scored[:, None], values, np.nan)

    @cached_property
    def samples(self) -> Float[np.ndarray, "sample dimension"] | None:
        """Those that are not NaN."""
        if (values := self.trained) is None:
            return None
        missing = np.isnan(values @ np.ones(values.shape[1]))
        return values[~missing] if missing.any() else values

    def check_model(self, points: Float[np.ndarray, " point *dimension"]) -> None:
        """Refuse a user's own model if it gives no distribution of responses at some point."""
        if (code := self.code) is not None and self.encoding is None:
            stimuli.check_likelihood(code, points, *stimuli.moments(code, points))
            if not is_traced(code.covariance) and np.ndim(code.covariance) == 2:
                stimuli.check(np.linalg.eigvalsh(code.covariance)[0] > 0, points[:1])

    def totals(self) -> Any:
        """What gives the `Totals` of some windows."""
        if isinstance(rows := self.responses, Recording):
            return totals_in(rows, self.windows)
        xp = rows.__array_namespace__()

        def fetch(indices: np.ndarray) -> Totals:
            return Totals(xp.nan_to_num(rows[indices]), 1.0 - xp.isnan(rows[indices]))

        return fetch

    def evidence(self, space: Space) -> Evidence:
        code, rec = self.code, self.responses
        if code is None:
            assert self.encoding is not None
            return FitEvidence(self.encoding, rec, self.windows, self.runaways)()
        if not (code.gaussian or isinstance(rec, Recording)):
            counted(rec, "The responses")
        missing = rec.coverage if isinstance(rec, Recording) else _any(rec != rec)
        if missing and (callable(code.covariance) or np.ndim(code.covariance) == 2):
            raise ValueError(
                "Under a covariance matrix or function, every neuron must be observed in every "
                "window. Leave out the others, or give one variance for each neuron."
            )
        likelihood = Direct(code) if callable(code.covariance) else Summed(code)
        reader = Reader(likelihood, self.totals(), 2 * self.n_neurons)
        return Evidence.of(reader, len(self.opens))

    def _named(self, space: Space) -> Unknowns | None:
        """The signal in the recording, if one is named."""
        if not isinstance(self.responses, Recording):
            return None
        if self.encoding:
            return self.encoding.unknowns
        return None if self.signal is None else Unknowns.named(self.responses, self.signal, space)


def _any(mask: Any) -> bool:
    """False if it is traced, and so cannot be read."""
    return not is_traced(mask) and bool(mask.any())


def _as_rows(responses: Any, code: Code) -> Float[Any, "window neuron"]:
    rows: Any = jnp.asarray(responses) if is_traced(responses) else plain(responses)
    if rows.dtype.kind not in "biuf" or rows.ndim not in (1, 2) or not rows.size:
        raise ValueError(
            f"Expected a Recording, or responses as (window, neuron); got "
            f"{type(responses).__name__} of shape {rows.shape}."
        )
    rows = 1.0 * rows.reshape(-1, rows.shape[-1])
    if _any(abs(rows) == np.inf):
        raise ValueError("The responses have infinite values. Set them to NaN to leave them out.")
    if not code.gaussian and _any(rows < 0):
        raise ValueError("Counts cannot be negative. For real values give the Code a covariance=.")
    return rows
