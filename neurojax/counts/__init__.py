"""Count models. See docs/counts.md."""

from neurojax.counts.dispersion import DispersionTest, dispersion_test
from neurojax.counts.distributions import Bernoulli, Binomial, Distribution, Poisson, Tabulated
from neurojax.counts.estimates import CountEstimate, estimate
from neurojax.counts.goodness import GoodnessOfFit, goodness_of_fit
from neurojax.counts.quantal import Quantal, QuantalFit, fit_quantal
from neurojax.counts.seeing import SeeingFit, fit_seeing, frequency_of_seeing

__all__ = [
    "Bernoulli",
    "Binomial",
    "CountEstimate",
    "DispersionTest",
    "Distribution",
    "GoodnessOfFit",
    "Poisson",
    "Quantal",
    "QuantalFit",
    "SeeingFit",
    "Tabulated",
    "dispersion_test",
    "estimate",
    "fit_quantal",
    "fit_seeing",
    "frequency_of_seeing",
    "goodness_of_fit",
]
