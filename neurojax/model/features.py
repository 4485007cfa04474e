"""Terms once they are frozen on training data: fixed rules that turn inputs into columns."""

import math
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from neurojax.core.module import Module, changed
from neurojax.model.bases import Basis, Polynomial
from neurojax.model.modules import Skeleton
from neurojax.model.penalties import FrozenPenalty
from neurojax.model.reading import Reader
from neurojax.model.sources import Source


class Feature(Module):
    """The value of a source in each bin, as it is."""

    source: Any = eqx.field(static=True)

    @property
    def functions(self) -> tuple[int, ...]:
        """The shape of the weights for one channel."""
        return ()

    @property
    def channels(self) -> tuple[int, ...]:
        """The shape of the channels that each get such weights."""
        return self.source.shape

    @property
    def reach(self) -> tuple[int, int]:
        """How many bins before and after its own a row reads."""
        return 0, 0

    @property
    def bounded(self) -> bool:
        """Whether the columns are of order one, whatever the signal's units."""
        return self.source is None or self.source.levels is not None

    @property
    def sums_to_one(self) -> bool:
        """Whether the columns partition the constant."""
        return self.source is not None and self.source.levels is not None

    def __call__(self, read: Reader) -> Float[Array, "channel function time"]:
        return self._values(read).T[:, None]

    def _values(self, read: Reader) -> Float[Array, "time channel"]:
        values = read(self.source, 0, 0)
        return values.reshape(-1, values.shape[-1])


class Expanded(Feature):
    """A basis, applied to the value of a source."""

    basis: Basis

    @property
    def functions(self) -> tuple[int, ...]:
        return self.basis.shape

    @property
    def channels(self) -> tuple[int, ...]:
        return ()

    @property
    def bounded(self) -> bool:
        factors = getattr(self.basis, "factors", [self.basis])
        return not any(isinstance(basis, Polynomial) for basis in factors)

    @property
    def sums_to_one(self) -> bool:
        return self.basis.sums_to_one

    def __call__(self, read: Reader) -> Float[Array, "channel function time"]:
        values = self._values(read)
        return self.basis(values if len(self.functions) > 1 else values[:, 0]).T[None]


class Learned(Feature):
    """A user's module, whose parameters are the weights. Its columns are zero: see `LearnedLoss`.

    With no source, it is the link.
    """

    skeleton: Skeleton = eqx.field(static=True)
    initial: Float[np.ndarray, "*neuron parameter"]
    filler: Float[np.ndarray, " channel"]  # a valid input, for the bins that are not scored

    @property
    def functions(self) -> tuple[int, ...]:
        return self.initial.shape[-1:]

    @property
    def channels(self) -> tuple[int, ...]:
        return ()

    @property
    def bounded(self) -> bool:
        return True

    @property
    def sums_to_one(self) -> bool:
        return False

    def __call__(self, read: Reader) -> Float[Array, "channel function time"]:
        return jnp.zeros((1, *self.functions, len(self._values(read))), "float32")

    def inputs(self, read: Reader, scored: Bool[Array, " time"]) -> Float[Array, "channel time"]:
        """The source's values."""
        return jnp.where(scored, self._values(read).T, self.filler[:, None])

    def apply(
        self, weights: Float[Array, " parameter"], inputs: Float[Array, "point *channel"]
    ) -> Float[Array, " point"]:
        """The module's output at each point."""
        shape = () if self.source is None else self.source.shape
        outputs = jax.vmap(self.skeleton.module(weights))(inputs.reshape(-1, *shape))
        return outputs.reshape(len(inputs))


class Shape(Feature):
    """The shape of an interval law. It is a weight whose column is zero, fitted with the rest."""

    @property
    def channels(self) -> tuple[int, ...]:
        return ()

    def __call__(self, read: Reader) -> Float[Array, "channel function time"]:
        return jnp.zeros((1, 1, len(self._values(read))), "float32")


class Timed(Feature):
    """A feature whose functions are tabulated bin by bin, starting `first` bins from zero."""

    kernel: Float[np.ndarray, "lag function"]
    first: int = eqx.field(static=True)

    @property
    def functions(self) -> tuple[int, ...]:
        return self.kernel.shape[1:]


class TimeCourse(Timed):
    """Functions of the time since the epoch's start; zero after the kernel's end."""

    partition: bool = eqx.field(static=True)

    @property
    def bounded(self) -> bool:
        return self.partition

    @property
    def sums_to_one(self) -> bool:
        return self.partition

    def __call__(self, read: Reader) -> Float[Array, "channel function time"]:
        position = self._values(read)[:, 0].astype(jnp.int32)
        return jnp.take(self.kernel, position, axis=0, fill_value=0).T[None]


class Filtered(Timed):
    """Each channel of a source, convolved with each function. `first` is the first lag."""

    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def channels(self) -> tuple[int, ...]:
        return self.shape

    @property
    def reach(self) -> tuple[int, int]:
        return self.first + len(self.kernel) - 1, -self.first

    @property
    def sums_to_one(self) -> bool:
        return False

    def __call__(self, read: Reader) -> Float[Array, "channel function time"]:
        return read.filtered(self.source, self.kernel, self.first)


class FrozenTerm(Module):
    """A term that gives the same columns for the same inputs, on any recording.

    Its role says how the columns are used: by every neuron (`"shared"`), by every neuron but
    their source (`"coupling"`), by their source alone (`"own"`), or with a weight of one.
    """

    name: str = eqx.field(static=True)
    role: Literal["shared", "coupling", "own", "offset"] = eqx.field(static=True)
    feature: Feature
    by: Source | None = eqx.field(static=True)
    penalty: FrozenPenalty | None
    shape: tuple[int, ...] = eqx.field(static=True, init=False)  # of one neuron's weights
    size: int = eqx.field(static=True, init=False)

    def __post_init__(self) -> None:
        by = self.by.shape if self.by and (self.by.levels or self.by.width > 1) else ()
        self.shape = (*by, *self.feature.channels, *self.feature.functions)
        self.size = math.prod(self.shape)

    @property
    def bounded(self) -> bool:
        """Whether the columns are of order one, whatever the signals' units."""
        return self.feature.bounded and (self.by is None or bool(self.by.levels))

    @property
    def held(self) -> bool:
        """Whether a penalty gives every weight a finite, unique estimate; or no column can tell."""
        return self.is_module or self.is_shape or bool(self.penalty and self.penalty.proper)

    @property
    def is_module(self) -> bool:
        """Whether its weights are those of a user's module."""
        return isinstance(self.feature, Learned)

    @property
    def is_shape(self) -> bool:
        """Whether it stands for the shape of an interval law."""
        return isinstance(self.feature, Shape)

    @property
    def by_evidence(self) -> bool:
        """Whether the evidence chooses its strength. A penalty with corners has none."""
        return self.penalty is not None and self.penalty.chosen and not self.penalty.lasso

    @property
    def sparse(self) -> bool:
        """Whether its penalty has corners, and so sets weights to exactly zero."""
        return self.penalty is not None and self.penalty.lasso > 0

    def with_penalty(self, penalty: FrozenPenalty | None) -> "FrozenTerm":
        """The same columns under another penalty."""
        return changed(self, penalty=penalty)

    def __call__(self, read: Reader) -> Float[Array, "*neuron column time"]:
        """The columns of one chunk, with a neuron axis for the roles "own" and "offset"."""
        columns = self.feature(read)[None]
        if self.by is not None:
            columns = columns * Feature(self.by)(read)[:, None].astype(columns.dtype)
        if self.role in ("own", "offset"):
            return columns.swapaxes(0, 1).reshape(columns.shape[1], -1, columns.shape[-1])
        return columns.reshape(-1, columns.shape[-1])
