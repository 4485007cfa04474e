"""Expected against observed counts."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special

from neurojax.counts.distributions import Distribution, Tabulated
from neurojax.counts.estimates import estimate_from
from neurojax.counts.tally import Tally
from neurojax.describe.grids import ratio
from neurojax.tabular import tabular


@tabular("statistic", "degrees_of_freedom", "p_value")
class GoodnessOfFit(NamedTuple):
    """Pearson's test.

    Attributes:
        observed: With `expected`, the trials with 0, 1, 2 and so on, up to the most seen.
        cells: The pooled cell that each count is in. The last takes all larger counts too.
        degrees_of_freedom: The cells less one, and less one more if the parameter was fitted.
        p_value: NaN with no degree of freedom; 0 if an impossible count was seen.
    """

    observed: Float[np.ndarray, "*neuron count"]
    expected: Float[np.ndarray, "*neuron count"]
    cells: Int[np.ndarray, "*neuron count"]
    statistic: Float[Any, " *neuron"]
    degrees_of_freedom: Int[Any, " *neuron"]
    p_value: Float[Any, " *neuron"]


def goodness_of_fit(
    counts: ArrayLike | None = None,
    model: str | Distribution = "poisson",
    *,
    frequencies: ArrayLike | None = None,
    n: int | None = None,
    least: float = 5,
) -> GoodnessOfFit:
    """Expected against observed counts. The data are given as to `estimate`.

    Args:
        model: `"poisson"` or `"binomial"`, to be fitted; or a distribution chosen beforehand.
        least: Neighbouring counts are pooled until each cell expects so many trials.
    """
    tally = Tally.of(counts, frequencies)
    if not 0.1 <= least < np.inf:
        raise ValueError(f"least must be 0.1 trials or more; got {least}.")
    if isinstance(model, str) and model == "table":
        raise ValueError("A fitted table always fits. Pass Tabulated(probabilities) to test one.")
    law = model if isinstance(model, Distribution) else estimate_from(tally, model, n).distribution
    fitted, shape = law is not model, tally.values.shape[1:]
    if law.mean.shape not in ((), shape):
        raise ValueError(f"The model is for {law.mean.shape} neurons, and the counts for {shape}.")
    reach = np.nan_to_num(law.mean + 9 * np.sqrt(law.variance)).max() + 20
    reach = law.probabilities.shape[-1] if isinstance(law, Tabulated) else 32 * np.ceil(reach / 32)
    observed = tally.table(reach)
    each = np.arange(observed.shape[-1])
    logs = np.moveaxis(law.log_probability(each.reshape(-1, *[1] * law.mean.ndim)), 0, -1)
    expected = np.nan_to_num(np.exp(logs)) * np.expand_dims(tally.n, -1)
    cells = _pool(expected.reshape(-1, len(each)), least).reshape(expected.shape)

    def over_cells(terms: np.ndarray) -> np.ndarray:
        """The sum over the cells of the square of their terms' total, over what they expect."""
        places = (cells + len(each) * np.arange(cells[..., 0].size).reshape(*shape, 1)).ravel()
        top, bottom = (np.bincount(places, x.ravel(), cells.size) for x in (terms, expected))
        return np.nansum(ratio(top**2, bottom).reshape(cells.shape), axis=-1)

    statistic = over_cells(observed - expected)
    freedom = np.maximum(cells[..., -1] - fitted, 0)
    # A mean fitted before pooling takes back only the share of a degree of freedom that the cells
    # keep of its information (Chernoff and Lehmann). Two moments of that law are matched.
    scores = expected * (each - np.expand_dims(law.mean, -1))
    lost = 1 - ratio(over_cells(scores), tally.n * law.variance) if fitted else 0
    scale = ratio(freedom + lost**2, (freedom + lost) * (freedom > 0))
    p_value = special.chdtrc((freedom + lost) / scale, statistic / scale)
    p_value = np.where((np.isneginf(logs) & (observed > 0)).any(axis=-1), 0, p_value)
    observed, expected, cells = (
        x[..., : int(tally.values.max()) + 1] for x in (observed, expected, cells)
    )
    return GoodnessOfFit(observed, expected, cells, statistic, freedom, p_value[()])


def _pool(expected: Float[np.ndarray, "neuron count"], least: float) -> Int[np.ndarray, "..."]:
    """Upward from 0, a cell closes once both it and all that remains expect enough."""
    running = np.append(0, expected.cumsum())  # one increasing run serves every neuron
    at = np.arange(0, expected.size, expected.shape[1])
    totals, opens = running[at + expected.shape[1]], np.zeros(expected.size, dtype=bool)
    while len(at):
        at = np.searchsorted(running, running[at] + least - 1e-6).clip(max=expected.size)
        goes_on = totals - running[at] >= least - 1e-6
        at, totals = at[goes_on], totals[goes_on]
        opens[at] = True
    return opens.reshape(expected.shape).cumsum(axis=1)
