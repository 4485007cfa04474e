"""The model that options describe: history and coupling, unless they say otherwise."""

import argparse
from typing import Any

import numpy as np

from neurojax.cli import catalogue
from neurojax.core import laws
from neurojax.data.binning import whole_bins
from neurojax.data.recording import Recording
from neurojax.model.bases import Basis, BSpline, CyclicSpline, Indicators, Lags, LogCosine, Product
from neurojax.model.families import Family, Renewal
from neurojax.model.glm import GLM
from neurojax.model.penalties import Ridge
from neurojax.model.terms import Coupling, Filter, History, Linear, Smooth, Term, Terms

FILTERS = {"history": (8, 0.2), "coupling": (3, 0.05), "filter": (12, 0.2)}  # functions, seconds
_OPTIONS = ["family", "link", "no_history", "no_coupling", "filter", "tuning"]


def given(options: argparse.Namespace) -> list[str]:
    """The options for this model that were typed."""
    names = _OPTIONS + [f"{name}_span" for name in FILTERS]
    return [f"--{name.replace('_', '-')}" for name in names if getattr(options, name)]


def default_model(options: argparse.Namespace, rec: Recording) -> GLM:
    """Every term has a penalty, so no weight is infinite, however few the spikes."""

    def basis(name: str) -> Basis:
        n, usual = FILTERS[name]
        span = getattr(options, f"{name}_span") or usual
        n_lags = whole_bins(span, rec.dt)
        return LogCosine(n, span=span) if n_lags > n else Lags(max(n_lags, 1))

    terms: list[Term] = [_tuning(text, rec) for text in options.tuning or ()]
    for signal in options.filter or ():
        name = f"{signal}_filter" if signal in (options.tuning or ()) else signal
        terms.append(Filter(signal, basis("filter"), name=name, penalty="auto"))
    if not options.no_history:  # a chosen strength predicts no better, and takes thrice the passes
        terms.append(History(basis("history"), penalty=Ridge(1.0)))
    if not options.no_coupling and rec.n_neurons > 1:
        terms.append(Coupling(basis("coupling")))
    return GLM(Terms(tuple(terms)), _family(options.family or "Poisson", options.link))


def _tuning(text: str, rec: Recording) -> Term:
    names: Any = text if text in rec.tracks or "," not in text else tuple(text.split(","))
    if isinstance(names, str) and rec.track(names).levels is not None:
        return Linear(names, penalty="auto")
    tracks = map(rec.track, [names] if isinstance(names, str) else names)
    channels = [(x, t.turn) for t in tracks for x in t.values.reshape(len(t.values), -1).T]
    if len(channels) > 3:
        raise ValueError(f"--tuning takes up to 3 channels; {text} has {len(channels)}.")
    if len(channels) == 1:
        return Smooth(names, _splines(channels[0][1]))
    return Smooth(names, Product(*(_flat(x) or _splines(turn) for x, turn in channels)))


def _splines(turn: float | None) -> Basis:
    return CyclicSpline(8, period=turn) if turn else BSpline(8)


def _flat(values: np.ndarray) -> Basis | None:
    """One function, for a channel that never changes, such as the height in a flat arena."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return Indicators(1, span=(float(low) - 1, float(low) + 1)) if low == high else None


def _family(name: str, link: str | None) -> Family:
    """Under the exponential link, one held-out burst can cost a million bits. Softplus is the same
    link where a bin expects well under one spike, and only grows linearly above that."""
    arguments = {"link": link} if link else {}
    if (law := name.lower().replace("-", "_")) in laws.LAWS:
        return catalogue.make(Renewal, arguments | {"law": law})
    kind: Any = catalogue.find(Family, name, others=laws.LAWS)
    if kind.counts and "softplus" in kind.named_links:
        arguments.setdefault("link", "softplus")
    return catalogue.make(kind, arguments)
