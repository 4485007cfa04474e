"""A model's frozen terms, and where each one's weights lie in a neuron's flat vector."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.core.module import Module, changed
from neurojax.core.penalty import FlatPenalty
from neurojax.messages import listing
from neurojax.model.features import FrozenTerm, Learned
from neurojax.model.penalties import FrozenPenalty


def _sorted(terms: tuple[FrozenTerm, ...], *roles: str) -> list[FrozenTerm]:
    return sorted((term for term in terms if term.role in roles), key=lambda term: term.size)


class Layout(Module):
    """The flat order is: intercept, own terms, shared terms from narrow to wide, padding.

    The intercept has its slot even in a model without one, where it is held at zero.
    """

    terms: tuple[FrozenTerm, ...]
    intercept: bool = eqx.field(static=True)
    n_neurons: int = eqx.field(static=True)
    alignment: int = eqx.field(static=True, default=1)

    def with_role(self, *roles: str) -> list[FrozenTerm]:
        """The terms that have one of these roles, in flat order."""
        return _sorted(self.terms, *roles)

    @property
    def shared(self) -> list[FrozenTerm]:
        """The terms whose columns all neurons share."""
        return _sorted(self.terms, "shared", "coupling")

    @property
    def weighted(self) -> list[FrozenTerm]:
        """The terms that have weights, in flat order."""
        return _sorted(self.terms, "own") + self.shared

    @property
    def learned(self) -> list[tuple[Learned, slice]]:
        """The user's modules, with where their weights lie. A link comes last."""
        pairs = ((term.feature, term.name) for term in self.terms)
        return [(f, self.slices[name]) for f, name in pairs if isinstance(f, Learned)]

    @property
    def constant(self) -> bool:
        """Whether the predictor is the intercept alone."""
        return all(term.is_shape for term in self.terms)

    @property
    def shape(self) -> Bool[np.ndarray, " weight"]:
        """Where the shape of an interval law lies, if there is one."""
        return self.where(lambda term: term.is_shape)

    @property
    def n_own(self) -> int:
        return sum(term.size for term in self.terms if term.role == "own")

    @property
    def n_shared(self) -> int:
        """The number of shared columns, with the padding."""
        return math.ceil(sum(term.size for term in self.shared) / self.alignment) * self.alignment

    @property
    def size(self) -> int:
        return 1 + self.n_own + self.n_shared

    @property
    def slices(self) -> dict[str, slice]:
        """Where each term's weights lie, by name."""
        edges = list(accumulate((term.size for term in self.weighted), initial=1))
        return {term.name: slice(*edges[i : i + 2]) for i, term in enumerate(self.weighted)}

    def __getitem__(self, name: str) -> FrozenTerm:
        for term in self.weighted:
            if term.name == name:
                return term
        raise KeyError(
            f"No term {name!r} has weights; these do: {[t.name for t in self.weighted]}."
        )

    def own_among_shared(self) -> range | None:
        """The shared columns that repeat the own ones: coupling on the same basis as history."""
        own = self.with_role("own")
        for term in self.with_role("coupling") if len(own) == 1 else ():
            kernels = (getattr(t.feature, "kernel", None) for t in (term, own[0]))
            if term.by is None and own[0].by is None and np.array_equal(*kernels):  # type: ignore
                first = self.slices[term.name].start - 1 - self.n_own
                return range(first, first + term.size)
        return None

    def free(self) -> Bool[np.ndarray, "neuron weight"]:
        """Which weights exist: not the padding, nor a neuron's coupling to itself."""
        free = np.zeros((self.n_neurons, self.size), dtype=bool)
        free[:, 0] = self.intercept
        for term in self.weighted:
            free[:, self.slices[term.name]] = True
            if term.role == "coupling":
                sources = np.indices(term.shape)[-2].ravel()
                free[:, self.slices[term.name]] = sources != np.arange(self.n_neurons)[:, None]
        return free

    def initial(self) -> Float[np.ndarray, "neuron weight"]:
        """Zeros, but for the modules' starting values, and a law's shape of one."""
        weights = np.zeros((self.n_neurons, self.size)) + self.shape
        for feature, where in self.learned:
            weights[:, where] = feature.initial
        return weights

    def indices(self, *names: str) -> Int[np.ndarray, " weight"]:
        """The flat indices of some terms' weights, or of all, in the order of `unpack`."""
        known = self.unpack(np.arange(self.size))
        for name in set(names) - set(known):
            raise KeyError(f"No term {name!r} has weights; these do: {list(known)}.")
        leaves = jax.tree.leaves([known[name] for name in names or known])
        return np.concatenate([np.empty(0, int), *map(np.ravel, leaves)])

    def where(self, test: Callable[[FrozenTerm], Any]) -> Bool[np.ndarray, " weight"]:
        """The weights of the terms that pass a test."""
        mask = np.zeros(self.size, dtype=bool)
        for term in filter(test, self.weighted):
            mask[self.slices[term.name]] = True
        return mask

    def place(self, name: str) -> int:
        """Where a term's strength lies among `strengths`."""
        return 1 + list(self.slices).index(self[name].name)

    def strengths(self, xp: Any = np) -> Float[Any, "neuron term"]:
        """A one, then each weighted term's strength."""
        each = [1.0, *(t.penalty.strength if t.penalty else 1.0 for t in self.weighted)]
        return xp.stack([xp.broadcast_to(s, self.n_neurons) for s in each], axis=1)

    def with_strengths(self, strengths: Float[np.ndarray, "neuron term"]) -> "Layout":
        """The inverse of `strengths`."""

        def updated(term: FrozenTerm) -> FrozenTerm:
            if term.penalty is None:
                return term
            strength = strengths[:, self.place(term.name)]
            return term.with_penalty(changed(term.penalty, strength=strength))

        return changed(self, terms=tuple(map(updated, self.terms)))

    def with_penalty(self, name: str, penalty: FrozenPenalty | None) -> "Layout":
        """The same columns, with one term under another penalty."""
        terms = (t.with_penalty(penalty) if t is self[name] else t for t in self.terms)
        return changed(self, terms=tuple(terms))

    def without(self, name: str) -> "Layout":
        """The other terms."""
        return changed(self, terms=tuple(term for term in self.terms if term.name != name))

    def penalty(self, xp: Any = np) -> FlatPenalty:
        """The penalties at a strength of one, in the user's units."""
        place, group = np.zeros(self.size, np.int32), np.arange(self.size, dtype=np.int32)
        ridge, sparse = np.zeros((2, self.size))
        blocks = []
        for term in self.weighted:
            where, penalty = self.slices[term.name], term.penalty
            place[where] = self.place(term.name)
            if penalty is None:
                continue
            ridge[where], sparse[where] = penalty.ridge, penalty.lasso
            if penalty.grouped:
                source = np.indices(term.shape)[-2].ravel() if term.role == "coupling" else 0
                group[where] = where.start + source
            if penalty.roughness is not None:
                block = xp.kron(xp.eye(term.size // len(penalty.roughness)), penalty.roughness)
                blocks.append(xp.pad(block, (where.start, self.size - where.stop)))
        grouped = any(term.penalty and term.penalty.grouped for term in self.terms)
        quadratic = sum(blocks, np.diag(ridge)) if blocks else ridge
        corners = sparse if sparse.any() else None
        return FlatPenalty(place, quadratic, ridge + sparse, corners, group if grouped else None)

    def unpack(self, flat: Any) -> dict[str, Any]:
        """`(..., weight)` as an array for each term, by name; for a module, as its arrays."""
        named = {"intercept": flat[..., 0]} if self.intercept else {}
        for term in self.terms:
            if term.role != "offset":
                weights = flat[..., self.slices[term.name]].reshape(flat.shape[:-1] + term.shape)
                learned = isinstance(term.feature, Learned)
                named[term.name] = term.feature.skeleton.arrays(weights) if learned else weights  # type: ignore[attr-defined]
        return named

    def pack(self, params: dict[str, Any], xp: Any = jnp) -> Float[Any, "neuron weight"]:
        """The inverse of `unpack`, with zeros for the weights that are not free."""
        n = self.n_neurons
        for name, template in self.unpack(np.broadcast_to(0, (n, self.size))).items():
            got, expected = (
                list(map(np.shape, jax.tree.leaves(x))) for x in (params.get(name), template)
            )
            if got != expected:
                raise ValueError(
                    f"params[{name!r}] must have shape {listing(expected)}; got "
                    f"{listing(got) or 'none'}."
                )
        parts = [params["intercept"] if self.intercept else xp.zeros(n, "float32")]
        parts += jax.tree.leaves([params[term.name] for term in self.weighted])
        flat = xp.hstack([part.reshape(n, -1) for part in parts])
        return xp.where(self.free(), xp.pad(flat, ((0, 0), (0, self.size - flat.shape[1]))), 0)

    def linked(
        self, params: dict[str, Any], predictor: Float[Any, "neuron point"]
    ) -> Float[Any, "neuron point"]:
        """Through each neuron's learned link, if there is one."""
        for link, where in self.learned:
            if link.source is None:
                predictor = jax.vmap(link.apply)(self.pack(params)[:, where], predictor)
        return predictor

    def label(self, index: int) -> str:
        """A flat weight's name, as it is indexed in `fit.params` after the neuron."""
        for term in self.weighted:
            if (where := self.slices[term.name]).start <= index < where.stop:
                if isinstance(term.feature, Learned):
                    return term.name + term.feature.skeleton.labels[index - where.start]
                position = np.unravel_index(index - where.start, term.shape) if term.shape else ()
                return term.name + (str([int(i) for i in position]) if position else "")
        return "intercept"
