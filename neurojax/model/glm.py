"""The generalized linear model: terms, a family and an intercept."""

from collections import Counter
from typing import Any

import equinox as eqx
import numpy as np

from neurojax.core.module import Module
from neurojax.data.recording import Recording
from neurojax.model.binding import CHUNK, stream
from neurojax.model.families import Family, Poisson, Renewal
from neurojax.model.features import FrozenTerm, Learned, Shape
from neurojax.model.layout import Layout
from neurojax.model.modules import LearnedLink
from neurojax.model.problem import Problem
from neurojax.model.segments import Segments
from neurojax.model.terms import Summand, Term

MAX_WEIGHTS = 20_000


class GLM(Module):
    """The same model for every neuron, each with its own weights.

    Args:
        terms: A term or a sum of terms; none for a constant rate.
        family: The default is `Poisson()`.
        intercept: Whether to add the term `"intercept"`.
        drop_edges: Leave out the bins whose filters reach outside their epoch. By default they are
            scored, with no spikes and a signal of zero out there.
    """

    terms: tuple[Term, ...]
    family: Family
    intercept: bool = eqx.field(static=True)
    drop_edges: bool = eqx.field(static=True)

    def __init__(
        self,
        terms: Summand | None = None,
        family: Family | None = None,
        *,
        intercept: bool = True,
        drop_edges: bool = False,
    ) -> None:
        if not isinstance(terms, Summand | None):
            raise TypeError(f"GLM takes terms summed with +; got {type(terms).__name__}.")
        if not isinstance(family, Family | None):
            raise TypeError(f"family must be an instance, such as Poisson(); got {family!r}.")
        self.terms = () if terms is None else terms.as_tuple()
        self.family = family or Poisson()
        self.intercept, self.drop_edges = bool(intercept), bool(drop_edges)
        names = Counter([t.name for t in self.terms] + ["intercept", *self.family.extra_parameters])
        names["link"] += isinstance(self.family.link, LearnedLink)
        names[self._shape_name] += 1
        if taken := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"The name {taken[0]!r} is used twice. Give one of the terms name=.")

    @property
    def _shape_name(self) -> Any:
        return self.family.interval_law.shape_name if isinstance(self.family, Renewal) else None

    def freeze(self, rec: Recording) -> Layout:
        """The terms with their knots, ranges and levels fixed on `rec`."""
        if not isinstance(rec, Recording):
            raise TypeError(
                f"Expected a Recording; got {type(rec).__name__}. Make one with "
                "Recording.from_spikes or Recording.from_bins."
            )
        terms = tuple(term.freeze(rec) for term in self.terms)
        if isinstance(link := self.family.link, LearnedLink):
            feature = Learned(None, link.skeleton, link.initial, np.zeros(0))
            terms += (FrozenTerm("link", "shared", feature, None, None),)
        if self._shape_name:
            terms += (FrozenTerm(self._shape_name, "shared", Shape(None), None, None),)
        layout = Layout(terms, self.intercept, rec.n_neurons)
        if layout.size > MAX_WEIGHTS:
            widest = max(layout.weighted, key=lambda term: term.size)
            raise ValueError(
                f"The model has {layout.size:,} weights a neuron; the limit is {MAX_WEIGHTS:,}. "
                f"Term {widest.name!r} has shape {widest.shape}: give it fewer functions, and "
                "check that the data have time first."
            )
        return layout

    def bind(self, rec: Recording, layout: Layout | None = None, chunk: int = CHUNK) -> Problem:
        """The differentiable problem on `rec`.

        The terms are frozen on `rec` itself, unless `layout` gives them. To apply a fit's weights
        to other data, use `fit.bind(rec)`.
        """
        layout = self.freeze(rec) if layout is None else layout
        self.family.check(rec)
        design, rows = stream(layout, rec, self.family.attempts_signal, self.drop_edges, chunk)
        if not isinstance(self.family, Renewal):
            return Problem(design, self.family, rows)
        segments = Segments.of(rec, np.asarray(design.scored), rows, self.family.renews)
        return Problem(design, self.family, rows, segments)
