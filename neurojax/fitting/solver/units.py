"""Frees the solver from the user's units: signals' columns are scaled, centred and told apart."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.module import changed
from neurojax.fitting.device import compiled
from neurojax.model.binding import spread_chunks
from neurojax.model.streaming import Standardization, StreamedDesign

_PROBED_CHUNKS = 8
_MOST_MIXED = 64
_ROUNDING = 1e-13  # the least share of a column's mean that counts as variation


def standardize(design: StreamedDesign) -> Standardization:
    """Measured on some chunks from start to end."""
    layout = design.layout
    units = Standardization(np.zeros(layout.size), np.ones(layout.size))
    if not (terms := [term for term in layout.with_role("shared") if not term.bounded]):
        return units
    scored = np.asarray(design.scored)
    chunks = spread_chunks(scored, _PROBED_CHUNKS)
    counts, names = scored[chunks].sum(axis=1), tuple(term.name for term in terms)
    for name, (means, variances) in zip(
        names, jax.device_get(_moments(design, chunks, names)), strict=True
    ):
        mean = np.average(means, axis=0, weights=counts)
        spread = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
        # Other columns keep their zeros, and so their exact sums; a constant one stays constant.
        centred = layout.intercept & (spread < 0.1 * abs(mean)) & (spread > _ROUNDING * abs(mean))
        size, where = np.where(centred, spread, np.hypot(mean, spread)), layout.slices[name]
        units.centre[where], units.scale[where] = mean * centred, np.where(size > 0, size, 1)

    # The powers of a covariate far from zero differ by too little for a Gram matrix to show.
    mixed = np.flatnonzero((units.centre != 0) & layout.where(lambda term: term.penalty is None))
    if not 1 < len(mixed) <= _MOST_MIXED:
        return units
    sample = np.hstack(
        _columns(changed(design, standardization=units), chunks, mixed - 1 - layout.n_own)
    )
    noise = _ROUNDING * np.abs(units.centre / units.scale)[mixed]
    return units._replace(
        mixed=mixed, mixing=_orthogonalizer(sample[:, scored[chunks].ravel()], noise)
    )


@partial(compiled, static_argnums=2)
def _moments(design: StreamedDesign, chunks: Int[Array, " probed"], names: tuple[str, ...]) -> Any:
    """For each term, its columns' means and variances in each chunk."""

    def moments(index: Array) -> list[tuple[Array, Array]]:
        scored, read = design.scored[index], design.reader(index)
        columns = (design.layout[name](read) for name in names)
        return [(x.mean(1, where=scored), x.var(1, where=scored)) for x in columns]

    return jax.lax.map(moments, chunks)


@compiled
def _columns(
    design: StreamedDesign, chunks: Array, columns: Array
) -> Float[Array, "probed column time"]:
    return design.map(lambda chunk: chunk.shared[columns], chunks)


def _orthogonalizer(
    sample: Float[np.ndarray, "column time"], noise: Float[np.ndarray, " column"]
) -> Float[np.ndarray, "column column"]:
    """Gram-Schmidt on the values themselves. A column that adds only noise is left as it is."""
    mixing, kept = np.eye(len(sample)), np.zeros(len(sample), dtype=bool)
    for j in range(len(sample)):
        row, earlier = mixing[j].copy(), mixing[kept]
        for _ in range(2):  # the second round removes what rounding left of the first
            row -= (earlier @ sample) @ (row @ sample) @ earlier / sample.shape[1]
        if (size := np.sqrt(np.mean((row @ sample) ** 2))) > np.abs(row) @ noise / 100:
            mixing[j], kept[j] = row / size, True
    return mixing
