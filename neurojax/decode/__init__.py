"""Decoders: what the spikes say about a signal. See docs/decoding.md."""

from neurojax.decode.bayesian import bayes, log_likelihood
from neurojax.decode.dynamics import Dynamics
from neurojax.decode.linear import optimal_linear, population_vector
from neurojax.decode.reconstruction import reconstruct
from neurojax.decode.results import Estimate, GaussianPosterior, GridPosterior
from neurojax.decode.tracking import filter, gaussian_filter, smoother

__all__ = [
    "Dynamics",
    "Estimate",
    "GaussianPosterior",
    "GridPosterior",
    "bayes",
    "filter",
    "gaussian_filter",
    "log_likelihood",
    "optimal_linear",
    "population_vector",
    "reconstruct",
    "smoother",
]
