"""The terms of a linear predictor, as the user specifies them. Sum them with `+`."""

from typing import Any, ClassVar, Literal

import equinox as eqx
import numpy as np

from neurojax.core.module import Module
from neurojax.data.recording import Recording
from neurojax.model.bases import Basis, Product
from neurojax.model.features import Expanded, Feature, Filtered, FrozenTerm, Learned, TimeCourse
from neurojax.model.modules import Skeleton
from neurojax.model.penalties import Penalty, Ridge, Roughness
from neurojax.model.sources import Source

Choice = Penalty | Literal["auto"] | None


class Summand(Module):
    """A term, or a sum of them."""

    def __add__(self, other: "Summand") -> "Terms":
        if not isinstance(other, Summand):
            return NotImplemented
        return Terms((*self.as_tuple(), *other.as_tuple()))

    def __radd__(self, other: Any) -> "Summand":
        return self if other == 0 else NotImplemented  # so that the builtin sum works

    def as_tuple(self) -> "tuple[Term, ...]":
        """The terms, in order."""
        raise NotImplementedError


class Terms(Summand):
    """A sum of terms."""

    terms: "tuple[Term, ...]"

    def as_tuple(self) -> "tuple[Term, ...]":
        return self.terms


class Term(Summand):
    """One part of the predictor. To add a kind of term, subclass this and define `feature`.

    Attributes:
        name: The key of its weights in `fit.params`. The default is its signal's name.
        penalty: Such as `Ridge(1.0)`; None for plain maximum likelihood; or "auto" for the term's
            usual penalty, at a strength chosen from the data.
        by: A signal to interact with. Text, integers and booleans are conditions, and each level
            gets its own weights. Floats multiply the term.
        role: Who uses its columns: every neuron (`"shared"`), every neuron but their source
            (`"coupling"`), their source alone (`"own"`), or all with a weight of one (`"offset"`).
    """

    name: str = eqx.field(static=True, kw_only=True, default="")
    penalty: Choice = eqx.field(kw_only=True, default=None)
    by: str | None = eqx.field(static=True, kw_only=True, default=None)

    role: ClassVar[Any] = "shared"

    def __post_init__(self) -> None:
        kind = type(self).__name__
        signal = getattr(self, "signal", kind.lower())
        names = (
            signal if isinstance(signal, tuple) and isinstance(self, Smooth | Custom) else [signal]
        )
        if not all(isinstance(name, str) for name in [*names, "" if self.by is None else self.by]):
            raise TypeError(
                f"{kind} takes a signal by name. Put its values, all its channels together, in the "
                "recording."
            )
        if not isinstance(basis := getattr(self, "basis", Basis()), Basis):
            raise TypeError(
                f"{kind} needs a basis, such as bases.Lags(10) or bases.Matrix(array); got "
                f"{type(basis).__name__}."
            )
        if not isinstance(self.penalty, Penalty | None) and str(self.penalty) != "auto":
            raise TypeError(
                f'penalty must be like Ridge(strength), "auto" or None; got {self.penalty!r}.'
            )
        self.name = self.name or "_".join(names)

    def as_tuple(self) -> "tuple[Term, ...]":
        return (self,)

    def feature(self, rec: Recording) -> Feature:
        """The rule that makes this term's columns, fixed on the training data."""
        raise NotImplementedError

    def usual_penalty(self, feature: Feature) -> Penalty | None:
        """What `penalty="auto"` stands for."""
        return Ridge()

    def freeze(self, rec: Recording) -> FrozenTerm:
        """Fix knots, ranges and levels, so that they never move with new data."""
        try:
            feature = self.feature(rec)
            by = Source.of(rec, self.by, condition=True) if self.by else None
            choice = self.usual_penalty(feature) if isinstance(self.penalty, str) else self.penalty
            basis = getattr(feature, "basis", getattr(self, "basis", None))
            penalty = choice.freeze(basis, feature.channels, rec.n_neurons) if choice else None
        except ValueError as error:
            raise ValueError(f"Term {self.name!r}: {error}") from None
        return FrozenTerm(self.name, self.role, feature, by, penalty)


class Linear(Term):
    """A weight for each channel of a signal, or for each level if it is text.

    Its weights are `(neuron, *channel)` or `(neuron, level)`, for each unit of the signal.
    """

    signal: str = eqx.field(static=True)

    def feature(self, rec: Recording) -> Feature:
        return Feature(Source.of(rec, self.signal))


class Offset(Term):
    """A signal added to the predictor with no weight, such as a log exposure.

    It has one channel, or one for each neuron.
    """

    signal: str = eqx.field(static=True)
    role: ClassVar[Any] = "offset"

    def feature(self, rec: Recording) -> Feature:
        source = Source.of(rec, self.signal)
        if source.levels or source.width not in (1, rec.n_neurons):
            raise ValueError(f"An offset is one number a bin, or {rec.n_neurons}: one a neuron.")
        if self.penalty or (self.by and rec.track(self.by).discrete):
            raise ValueError("An offset has no weights, so it takes no penalty and no condition.")
        return Feature(source)


def _names(names: Any) -> Any:
    return tuple(names) if isinstance(names, list) else names


def _width(rec: Recording, names: tuple[str, ...]) -> int:
    return sum(rec.track(name).width for name in names)


class Smooth(Term):
    """A tuning curve: a smooth function of a signal's present value.

    For several dimensions give a signal with that many channels, or a tuple of names, and either
    a product of bases or one basis for all. The default penalty is on roughness, at a strength
    chosen from the data; a polynomial has none. Its weights are `(neuron, *function)`.
    """

    signal: str | tuple[str, ...] = eqx.field(static=True, converter=_names)
    basis: Basis
    penalty: Choice = eqx.field(kw_only=True, default="auto")

    def usual_penalty(self, feature: Feature) -> Penalty | None:
        return Roughness(order=2, ridge=0.1) if feature.bounded else None

    def feature(self, rec: Recording) -> Feature:
        names = (self.signal,) if isinstance(self.signal, str) else self.signal
        width = _width(rec, names)
        basis = self.basis
        if len(basis.shape) == 1 and 1 < width <= 3:
            basis = Product(*[basis] * width)
        periods = tuple(None if np.isnan(period) else period for period in basis.periods)
        source = Source(names, (len(periods),), periods=periods)
        values = source.read(rec)[rec.span.start : rec.span.stop]
        if (missing := np.isnan(values).any(axis=1)).all():
            raise ValueError("Its signal is missing in every bin.")
        values = values[~missing] if missing.any() else values
        for dimension in np.flatnonzero(np.equal(basis.periods, 2 * np.pi)):
            if _looks_like_degrees(column := values[:, dimension]):
                raise ValueError(
                    f"Its signal runs from {column.min():.4g} to {column.max():.4g}, but the "
                    "period is 2π. For degrees pass period=360; wrap radians with % (2 * np.pi)."
                )
        return Expanded(source, basis.frozen_on(values))


def _looks_like_degrees(angles: np.ndarray) -> bool:
    """Up to one turn in degrees, rather than a phase in radians that keeps on rising."""
    return (
        45 < np.ptp(angles) < 370 and angles[-1] - angles[0] < 0.9 * np.abs(np.diff(angles)).sum()
    )


class Filter(Term):
    """A linear filter over each channel of a signal, from lag 0.

    With `lead` it starts that many seconds in the signal's future; a negative lead is a delay.
    The signal counts as zero outside the epoch. Its weights are `(neuron, *channel, function)`.
    """

    signal: str = eqx.field(static=True)
    basis: Basis
    lead: float = eqx.field(static=True, kw_only=True, default=0.0, converter=float)

    def feature(self, rec: Recording) -> Feature:
        source = Source.of(rec, self.signal)
        if not abs(self.lead) < rec.bins.lengths.max() * rec.dt:
            raise ValueError(f"lead={self.lead:g} is longer than any epoch. It is in seconds.")
        first = -round(self.lead / rec.dt)
        return Filtered(source, self.basis.over_time(rec.dt), first, source.shape)


class Custom(Term):
    """Your own Equinox module, from a signal's value in one bin to a number on the link's scale.

    Each neuron gets a copy, and its floating arrays are that neuron's weights. They start as given;
    with `per_neuron`, each array has a leading axis of one start for each neuron. Several signals,
    named in a tuple, arrive as one vector.
    """

    signal: str | tuple[str, ...] = eqx.field(static=True, converter=_names)
    module: Any
    per_neuron: bool = eqx.field(static=True, kw_only=True, default=False)

    def feature(self, rec: Recording) -> Feature:
        if self.by:
            raise ValueError("A module takes no by=. Give it that signal too, in a tuple of names.")
        if isinstance(self.signal, str):
            source = Source.of(rec, self.signal)
        else:
            source = Source(self.signal, (_width(rec, self.signal),))
        skeleton, initial = Skeleton.of(self.module, rec.n_neurons if self.per_neuron else None)
        skeleton.check(source.shape)
        values = source.expand(source.read(rec)[rec.span.start : rec.span.stop])
        return Learned(source, skeleton, initial, values[np.isnan(values).any(axis=1).argmin()])


class Peristimulus(Term):
    """A function of the time since each trial's start. With no span it covers the longest trial.

    Its weights are `(neuron, function)`.
    """

    basis: Basis

    def feature(self, rec: Recording) -> Feature:
        edges = rec.bins.edges
        trained = (edges[1:] > rec.span.start) & (edges[:-1] < rec.span.stop)
        kernel = self.basis.over_time(rec.dt, rec.bins.lengths[trained].max() * rec.dt)
        return TimeCourse(
            Source(()),
            kernel,
            0,
            isinstance(kernel, np.ndarray) and bool(np.allclose(kernel.sum(axis=1), 1)),
        )


class History(Term):
    """A filter over the neuron's own past, from lag 1. Its weights are `(neuron, function)`."""

    basis: Basis
    role: ClassVar[Any] = "own"

    def feature(self, rec: Recording) -> Feature:
        return Filtered(None, self.basis.over_time(rec.dt), 1, ())


class Coupling(Term):
    """A filter over each other neuron's past, from lag 1.

    The default penalty is a ridge, at a strength chosen from the data. Its weights are
    `(target, source, function)`, with a zero diagonal.
    """

    basis: Basis
    penalty: Choice = eqx.field(kw_only=True, default="auto")
    role: ClassVar[Any] = "coupling"

    def feature(self, rec: Recording) -> Feature:
        return Filtered(None, self.basis.over_time(rec.dt), 1, (rec.n_neurons,))
