"""The `Code` that a fit, or a tuning function, stands for."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from neurojax.coding.code import Code
from neurojax.core.links import Link
from neurojax.fitting.evaluation import Median
from neurojax.fitting.result import Fit
from neurojax.messages import listing
from neurojax.model.families import Family, Poisson, Renewal
from neurojax.model.features import FrozenTerm
from neurojax.model.layout import Layout
from neurojax.model.problem import Params, each_neuron
from neurojax.model.streaming import StreamedDesign
from neurojax.model.unknowns import Held, Series, Unknowns, is_link, one_bin

Predictor = Float[Array, "neuron time"]


def code_of(model: Any, signal: Any = None, window: float | None = None) -> Code:
    """From a `Fit` and the name of a signal, or several; from a tuning function; or from a `Code`.

    A fit's other terms are held at their median over the training data, as in `fit.tuning_curve`.
    The default `window` is one second, or a `Code`'s own.
    """
    if isinstance(model, Fit):
        return Encoding(model, signal).code.over(1.0 if window is None else window)
    if not callable(model) and not isinstance(model, Code):
        raise TypeError(
            "Expected a Fit, a Code, or a JAX function from a stimulus to each neuron's rate; got "
            f"{type(model).__name__}."
        )
    code = model if isinstance(model, Code) else Code(model)
    return code if window is None else code.over(window)


class Effect(eqx.Module):
    """The part of the predictor that some terms give, with the unknown signals held at a value."""

    design: StreamedDesign
    family: Family
    params: Params
    unknowns: Unknowns = eqx.field(static=True)

    def __call__(self, x: Float[Array, " dimension"], chunk: Any = 0) -> Predictor:
        return self.edited(Held(self.unknowns, x), chunk)

    def edited(self, edit: Held | Series, chunk: Any) -> Predictor:
        """In one chunk of the design."""
        design = replace(self.design, edit=edit)
        design, of_chunk = each_neuron(design, self.family, self.params, _predictor, linked=False)
        return of_chunk(design.chunk(chunk))

    def linked(self, predictor: Predictor) -> Predictor:
        """What the family takes."""
        return self.design.layout.linked(self.params, predictor)


def _predictor(_: Any, predictor: Array) -> Array:
    return predictor


class FittedTuning(eqx.Module):
    """Each neuron's rate. Those that are not `used` stay at their `usual` one."""

    effect: Effect
    rest: Float[Any, " neuron"]
    used: Bool[Any, " neuron"]
    usual: Float[Any, " neuron"]
    attempts: Any
    dt: float = eqx.field(static=True)

    def __call__(self, x: ArrayLike) -> Float[Array, " neuron"]:
        if np.size(x) != (n := len(self.effect.unknowns.space)):
            raise ValueError(f"The signal has {n} dimensions; got a value of shape {np.shape(x)}.")
        predictor = self.effect.linked(self.effect(jnp.ravel(x)) + self.rest[:, None])[:, 0]
        mean = self.effect.family.mean(predictor, self.attempts)
        return jnp.where(self.used, mean, self.usual) / self.dt


class Encoding:
    """A fit's terms, sorted by how they depend on some signals.

    Attributes:
        settled: The terms that read only those signals.
        mixed: Those that also read something else.
        rest: The others, with the intercept.
        used: The neurons whose training responses varied. No other can tell anything.
    """

    def __init__(self, fit: Fit, signal: Any) -> None:
        family, layout = fit.model.family, fit.layout
        if isinstance(family, Renewal) and family.law != "exponential":
            raise ValueError(
                "A renewal model's likelihood does not split into windows, since intervals cross "
                "their edges. To decode, fit Poisson() or Bernoulli() with a History term."
            )
        self.fit, self.family = fit, Poisson() if isinstance(family, Renewal) else family
        self.unknowns = unknowns = Unknowns.of(layout, fit.recording, signal)
        if family.attempts_signal in unknowns.names:
            raise ValueError(
                f"Signal {family.attempts_signal!r} is the binomial's n. Name another."
            )
        self.reading = [term for term in layout.terms if unknowns.read_by(term)]
        self.settled = [term for term in self.reading if unknowns.settle(term)]
        self.mixed = [term for term in self.reading if not unknowns.settle(term)]
        others = (t for t in layout.terms if not (unknowns.read_by(t) or is_link(t)))
        self.rest = replace(layout, terms=tuple(others))
        totals = fit.solution.totals
        self.usual = totals.response / totals.n_bins.clip(min=1)
        self.used: Bool[np.ndarray, " neuron"] = (
            fit.solution.totals.vary(fit.model.family.counts) & fit.solution.fitted
        )
        self.params = jax.tree.map(np.nan_to_num, fit.params)
        if "variance" in family.extra_parameters:
            self.params["variance"] = np.where(self.used, self.params["variance"], 1.0)

    def part(self, terms: list[FrozenTerm]) -> Layout:
        """With only these terms, and any learned link."""
        layout = self.fit.layout
        return replace(layout, terms=(*terms, *filter(is_link, layout.terms)), intercept=False)

    def effect(self, terms: list[FrozenTerm], design: StreamedDesign | None = None) -> Effect:
        """Of some terms in the chunks of a design; by default, in one bin far from any edge."""
        layout = self.part(terms)
        laid = (
            replace(design, layout=layout) if design else one_bin(self.fit.problem.design, layout)
        )
        return Effect(laid, self.family, self.params, self.unknowns)

    @property
    def link(self) -> Link | None:
        """None if it is learned."""
        return None if any(map(is_link, self.fit.layout.terms)) else self.family.nonlinearity

    @cached_property
    def rest_range(self) -> tuple[Float[np.ndarray, " neuron"], Float[np.ndarray, " neuron"]]:
        """The median of the rest of the predictor, and its greatest, in a sample of training."""
        if self.rest.constant:
            return (self.params.get("intercept", np.zeros(len(self.used))),) * 2
        problem = self.fit.problem.with_layout(self.rest)
        with jax.core.eval_context():
            median = Median(problem, self.params, np.ones(len(problem.rows), dtype=bool))
        return median.value, median.sample.max(axis=0)

    @cached_property
    def code(self) -> Code:
        """For one bin."""
        if self.mixed:
            raise ValueError(
                f"Term {listing(repr(term.name) for term in self.mixed)} reads more than "
                f"{listing(map(repr, self.unknowns.names))}, so there is no one tuning curve. Name "
                "all of its signals in a tuple, or fit a model without it."
            )
        family, rec, space = self.family, self.fit.recording, self.unknowns.space
        name = family.attempts_signal
        attempts = np.round(np.nanmean(rec.signal(name))).clip(1) if name else None
        effect = self.effect(self.settled)
        tuning = FittedTuning(effect, self.rest_range[0], self.used, self.usual, attempts, rec.dt)
        noise = (
            {"dispersion": family.dispersion(attempts, self.params)}
            if family.counts
            else {"covariance": family.normal_variance(self.params)}
        )
        if len(space) > 1:
            return Code(
                tuning, rec.dt, period=space.periods if any(space.periods) else None, **noise
            )
        return Code(tuning, rec.dt, period=space.periods[0], levels=space.levels[0], **noise)
