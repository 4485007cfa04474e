"""The coefficient table."""

from typing import Any

import numpy as np

from neurojax.analysis.intervals import checked_level, flat_intervals, flat_parameters, spread_of
from neurojax.analysis.significance import Tester
from neurojax.fitting.result import Fit
from neurojax.table import Table, labels


def coefficient_table(
    fit: Fit, *names: str, level: float = 0.95, information: str = "expected", cluster: Any = None
) -> Table:
    """A row for each neuron and weight of the named terms; by default, for every parameter.

    The columns are `unit`, `weight`, `estimate`, `standard_error`, `lower`, `upper`, `z` and
    `p_value`. The last two are those of `wald_test`, for that one weight. They are NaN under a
    roughness penalty, where one weight alone means nothing, for modules, and for the family's own
    parameters.

    Estimates, errors and ends are in the units of `fit.params`.
    """
    layout, extra = fit.layout, () if names else fit.model.family.extra_parameters
    where, tester = layout.indices(*names), Tester(fit)
    checked_level(level)
    (z, tails), spreads = np.full((2, *flat_parameters(fit).shape), np.nan), []
    sparse = layout.where(lambda term: term.sparse)
    rough = layout.where(lambda term: term.penalty and term.penalty.roughness is not None)
    untested = rough | layout.where(lambda term: term.is_module or term.is_shape)
    for n, posterior in enumerate(fit.posteriors(information, cluster)):
        known = np.isfinite(posterior.variances) | (sparse & (np.diag(posterior.inverse) > 0))
        tested = where[(known & ~untested)[where]]
        statistic, shares, estimate, tail = tester.judge(tester.each, n, posterior, tested[:, None])
        z[n, tested] = np.sign(estimate[:, 0]) * np.sqrt(statistic / shares[:, 0].clip(1e-6))
        tails[n, tested] = tail
        spreads.append(spread_of(posterior))
    errors, lower, upper = flat_intervals(fit, level, spreads)

    columns = np.append(where, layout.size + np.arange(len(extra)))
    exists = np.pad(layout.free()[:, where], ((0, 0), (0, len(extra))), constant_values=True)
    neurons, places = np.nonzero(exists)
    numbers = {
        "estimate": flat_parameters(fit),
        "standard_error": errors,
        "lower": lower,
        "upper": upper,
        "z": z,
        "p_value": tails,
    }
    return Table(
        unit=labels(fit.unit_ids)[neurons],
        weight=labels([*map(layout.label, where), *extra])[places],
        **{name: values[neurons, columns[places]] for name, values in numbers.items()},
    )
