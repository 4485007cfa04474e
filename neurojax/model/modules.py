"""A user's Equinox module as a flat vector of weights, and back."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@dataclass(frozen=True)
class Skeleton:
    """A module's structure. Each leaf is a floating array of some shape, or else is `fixed`."""

    structure: Any
    shapes: tuple[tuple[int, ...] | None, ...]
    fixed: tuple[Any, ...]

    @classmethod
    def of(
        cls, module: Any, n_neurons: int | None = None
    ) -> "tuple[Skeleton, Float[np.ndarray, '*neuron parameter']]":
        """The skeleton and the weights. With `n_neurons`, every array has that leading axis."""
        leaves, structure = jax.tree.flatten(module)
        arrays = list(filter(eqx.is_array, leaves))
        if not (callable(module) and arrays and all(map(eqx.is_inexact_array, arrays))):
            raise ValueError(
                "It needs a callable Equinox module whose weights are floating arrays, such as "
                "jnp.array(1.0), and which has no other arrays."
            )
        lead = () if n_neurons is None else (n_neurons,)
        if any(array.shape[: len(lead)] != lead for array in arrays):
            raise ValueError(f"With per_neuron=True, each array's first axis must be {n_neurons}.")
        shapes = tuple(x.shape[len(lead) :] if eqx.is_array(x) else None for x in leaves)
        fixed = tuple(None if eqx.is_array(x) else x for x in leaves)
        flat = np.hstack([np.asarray(array, np.float64).reshape(*lead, -1) for array in arrays])
        return cls(structure, shapes, fixed), flat

    def arrays(self, weights: Float[Any, "*neuron parameter"]) -> Any:
        """The module with these weights, and None for its other leaves, so that it passes `jit`."""
        starts = accumulate((0 if s is None else math.prod(s) for s in self.shapes), initial=0)
        return self.structure.unflatten(
            None
            if shape is None
            else weights[..., start : start + math.prod(shape)].reshape(weights.shape[:-1] + shape)
            for start, shape in zip(starts, self.shapes, strict=False)
        )

    def module(self, weights: Float[Any, " parameter"]) -> Any:
        """The whole module."""
        return eqx.combine(self.arrays(weights), self.structure.unflatten(self.fixed))

    @cached_property
    def labels(self) -> list[str]:
        """Each weight's name within the module."""
        places = jax.tree.leaves_with_path(self.structure.unflatten(range(len(self.shapes))))
        return [
            jax.tree_util.keystr(path) + (str(list(index)) if index else "")
            for (path, _), shape in zip(places, self.shapes, strict=True)
            if shape is not None
            for index in np.ndindex(shape)
        ]

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a module that does not map an input of this shape to one number."""
        wanted = f"The module must map one bin's value, of shape {shape}, to one number"
        try:
            output = jax.eval_shape(
                lambda: self.module(jnp.zeros(len(self.labels)))(jnp.zeros(shape))
            )
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(f"{wanted}, with jax.numpy. It raised: {error}") from None
        if math.prod(output.shape) != 1:
            raise ValueError(f"{wanted}; it gives shape {output.shape}.")


class LearnedLink:
    """A module as a family's link. It is no pytree, so that the family stays free of arrays."""

    def __init__(self, module: Any) -> None:
        self.skeleton, self.initial = Skeleton.of(module)
        self.skeleton.check(())

    def __call__(self, predictor: Float[Array, ""]) -> Float[Array, ""]:
        """The mean, before any learning."""
        return self.skeleton.module(jnp.asarray(self.initial))(predictor).reshape(())


def as_link(link: Any) -> Any:
    """A module with weights is learned; any other link is left as it is."""
    return LearnedLink(link) if any(map(eqx.is_inexact_array, jax.tree.leaves(link))) else link
