"""What a frozen term reads from a recording, and the checks that a new recording matches."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from neurojax.data.recording import Recording
from neurojax.messages import listing

MAX_LEVELS = 1000


@dataclass(frozen=True)
class Source:
    """A signal as a term uses it. With no names, it is each bin's position in its epoch.

    Attributes:
        names: The signals, side by side.
        shape: The shape of one bin's value; of its one-hot code, for a condition.
        levels: The conditions seen in training, if the signal is used as one.
        periods: For each channel, the period if it is an angle.
    """

    names: tuple[str, ...]
    shape: tuple[int, ...] = ()
    levels: tuple[Any, ...] | None = None
    periods: tuple[float | None, ...] = ()

    @classmethod
    def of(cls, rec: Recording, name: str, *, condition: bool = False) -> "Source":
        """One signal. Text is a condition; if `condition`, so are integers and booleans."""
        track = rec.track(name)
        if track.levels is None and not (condition and track.discrete):
            return cls((name,), track.values.shape[1:])
        if track.width != 1:
            raise ValueError(f"Signal {name!r} is a condition, so it needs one label a bin.")
        codes = np.unique(rec.resampled(name, "label")[rec.span.start : rec.span.stop])
        codes = codes[~np.isnan(codes)]
        if not 0 < len(codes) <= MAX_LEVELS:
            raise ValueError(
                f"Signal {name!r} has {len(codes)} levels; a condition has 1 to {MAX_LEVELS}. "
                "If it is a quantity, pass it as floats."
            )
        levels = codes if track.levels is None else track.levels[codes.astype(int)]
        labels = (int(x) if isinstance(x, float) and x.is_integer() else x for x in levels.tolist())
        return cls((name,), (len(levels),), tuple(labels))

    @property
    def width(self) -> int:
        """The number of channels after `expand`."""
        return math.prod(self.shape)

    def read(self, rec: Recording) -> Float[np.ndarray, "bin channel"]:
        """The value in each of the recording's bins, or NaN; for a condition, its index."""
        if not self.names:
            return rec.bins.positions()[:, None].astype(np.float64)
        if self.levels is not None:
            return self.indices(rec)
        parts, periods = [], [np.nan if period is None else period for period in self.periods]
        for name in self.names:
            if rec.track(name).levels is not None:
                raise ValueError(f"Signal {name!r} holds text, but this term needs numbers.")
            width = rec.track(name).width
            own, periods = tuple(periods[:width]), periods[width:]
            kind: Any = "angle" if len(own) == width and np.isfinite(own).any() else None
            parts.append(rec.resampled(name, kind, own if kind else ()).reshape(-1, width))
        values = parts[0] if len(parts) == 1 else np.hstack(parts)
        shape = rec.track(self.names[0]).values.shape[1:]
        if len(shape) == len(self.shape) > 1 and shape != self.shape:
            raise ValueError(f"Signal {name!r} has frames of shape {shape}, not {self.shape}.")
        if values.shape[1] != self.width:
            raise ValueError(
                f"Signal {listing(map(repr, self.names))} has {values.shape[1]} channels, but the "
                f"term takes {self.width}."
            )
        return values

    def expand(self, values: Float[Any, "*bins channel"]) -> Float[Any, "*bins width"]:
        """What `read` gave, with a condition as one channel a level."""
        if self.levels is None:
            return values
        return (values == np.arange(self.width)).astype(values.dtype)

    def indices(self, rec: Recording, strict: bool = True) -> Float[np.ndarray, "bin 1"]:
        """Of a condition's levels. One that training did not have is refused, or else missing."""
        (name,) = self.names
        codes, inverse = np.unique(rec.resampled(name, "label").ravel(), return_inverse=True)
        texts, known = rec.track(name).levels, codes[~np.isnan(codes)]
        labels = (known if texts is None else texts[known.astype(int)]).tolist()
        lookup = {level: index for index, level in enumerate(self.levels or ())}
        table = np.array([lookup.get(label, -1) for label in labels] + [np.nan])
        scored = np.unique(inverse[rec.span.start : rec.span.stop])
        if not strict:
            table[table == -1] = np.nan
        if unseen := [labels[i] for i in scored if table[i] == -1]:
            raise ValueError(
                f"Signal {name!r} has the levels {listing(map(repr, unseen))}, which training did "
                "not have. Fit on data that includes them, or leave those epochs out."
            )
        return table[inverse][:, None]
