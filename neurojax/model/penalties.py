"""Penalties on a term's weights, in nats, added to a neuron's total negative log-likelihood.

The weights are in the user's units, and a strength does not scale with the number of bins. It is a
number, an array with one for each neuron, or `"auto"`, the default, to choose it from the data.
"""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from neurojax.core.module import Module
from neurojax.model.bases import Basis, Lags, Product


class FrozenPenalty(Module):
    """`strength * (ridge * |w|² / 2 + w' roughness w / 2 + lasso * sum of the groups' norms)`.

    Attributes:
        chosen: Whether `fit` chooses the strength. Until it has, the strength is 1.
        grouped: Whether a group is a source neuron or the term, rather than one weight.
        roughness: Acts on the weights of each channel and level.
    """

    kind: str = eqx.field(static=True)
    strength: Any
    chosen: bool = eqx.field(static=True)
    ridge: float = eqx.field(static=True, default=0.0)
    lasso: float = eqx.field(static=True, default=0.0)
    grouped: bool = eqx.field(static=True, default=False)
    roughness: Float[np.ndarray, "function function"] | None = None

    @property
    def proper(self) -> bool:
        """Whether it holds the weights in every direction."""
        return self.ridge + self.lasso > 0


class Penalty(Module):
    """To add a penalty, subclass this and define `shares`.

    Attributes:
        strength: A number, `(neuron,)`, or `"auto"` to choose it from the data. The penalty is in
            nats, on weights in the user's units, and does not scale with the number of bins.
    """

    strength: Any = "auto"

    def __check_init__(self) -> None:
        if isinstance(self.strength, jax.core.Tracer) or self.chosen:
            return
        values = np.asarray(self.strength)
        sound = values.dtype.kind in "iuf" and values.ndim <= 1 and np.isfinite(values).all()
        if not (sound and ((values > 0).all() or (values == 0).all())):
            raise ValueError(
                f"{type(self).__name__} needs a finite strength, 0 or more; or a positive one for "
                f'each neuron; or "auto". Got {self.strength!r}.'
            )

    @property
    def chosen(self) -> bool:
        """Whether the strength is left to the data."""
        return isinstance(self.strength, str) and self.strength == "auto"

    def shares(self, basis: Basis | None, shape: tuple[int, ...]) -> dict[str, Any]:
        """The last fields of `FrozenPenalty`, for a term's basis, or else its channels' shape."""
        raise NotImplementedError

    def freeze(
        self, basis: Basis | None, shape: tuple[int, ...], n_neurons: int
    ) -> FrozenPenalty | None:
        """None, if the strength is zero."""
        strength: Any = 1.0 if self.chosen else self.strength
        if np.shape(strength) not in ((), (n_neurons,)):
            raise ValueError(f"It has {len(strength)} strengths for {n_neurons} neurons.")
        if not isinstance(strength, jax.core.Tracer):
            if not np.any(strength):
                return None
            strength = np.array(strength, np.float64) if np.ndim(strength) else float(strength)
        shares = self.shares(basis, shape)
        return FrozenPenalty(type(self).__name__, strength, self.chosen, **shares)


class Ridge(Penalty):
    """`strength / 2 * sum(w²)`: a Gaussian prior of precision `strength` on each weight."""

    def shares(self, basis: Basis | None, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"ridge": 1.0}


class Roughness(Penalty):
    """`strength / 2 * (sum(diff(w, order)²) + ridge * sum(w²))`, along each axis of the basis.

    Differences wrap round a `CyclicSpline`. Under `Fourier`, harmonic `k` counts `k ** (2 * order)`
    times. Under `Linear` they run along the channels' axes. With no `ridge`, a constant, and for
    order 2 a straight line, goes unpenalized.
    """

    order: int = eqx.field(static=True, default=2)
    ridge: float = eqx.field(static=True, default=0.0, converter=float)

    def __check_init__(self) -> None:
        if self.order not in (1, 2, 3, 4) or not 0 <= self.ridge < np.inf:
            raise ValueError(
                "Roughness needs an order from 1 to 4 and a ridge of 0 or more; got "
                f"order={self.order!r}, ridge={self.ridge}."
            )

    def shares(self, basis: Basis | None, shape: tuple[int, ...]) -> dict[str, Any]:
        axes = Product(*map(Lags, shape or (1,))) if basis is None else basis
        matrix = axes.roughness(int(self.order))
        if not (matrix.any() or self.ridge):
            raise ValueError(
                f"Roughness of order {self.order} needs more than {self.order} weights in a row; "
                f"there are {math.prod(axes.shape)} in all. Lower the order, or use Ridge."
            )
        return {"ridge": self.ridge, "roughness": matrix}


class Lasso(Penalty):
    """`strength * sum(|w|)`, which sets some weights to exactly zero."""

    def shares(self, basis: Basis | None, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"lasso": 1.0}


class GroupLasso(Penalty):
    """`strength * sum(sqrt(sum(w²)))` over groups, which sets whole groups to exactly zero.

    Under `Coupling` a group is a source neuron. Any other term is one group.
    """

    def shares(self, basis: Basis | None, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"lasso": 1.0, "grouped": True}


class ElasticNet(Penalty):
    """`strength * (l1_ratio * sum(|w|) + (1 - l1_ratio) / 2 * sum(w²))`."""

    l1_ratio: float = eqx.field(static=True, default=0.5, converter=float)

    def __check_init__(self) -> None:
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1; got {self.l1_ratio}.")

    def shares(self, basis: Basis | None, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"lasso": self.l1_ratio, "ridge": 1 - self.l1_ratio}
