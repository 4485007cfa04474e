"""What is known of each unit beside its spikes."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from jaxtyping import Int

from neurojax.data.arrays import plain
from neurojax.messages import listing

# Without case or punctuation, best first. Any but the first must have a usual label to count.
_QUALITY = (
    "quality",
    "unitquality",
    "clusterquality",
    "group",
    "clustergroup",
    "label",
    "kslabel",
    "ks2label",
    "kilosort2label",
    "classification",
    "sua",
)
_LABELS = ["good", "mua", "noise", "unsorted", "sua", "bad", "single", "multi"]


def checked_metadata(metadata: Any, unit_ids: Sequence[Hashable]) -> dict[str, np.ndarray]:
    """Columns with a value for each unit. One that is a dict or a Series is matched by id."""
    checked = {}
    for name, values in ({} if metadata is None else metadata).items():
        if hasattr(values, "keys") and set(unit_ids) <= set(values.keys()):
            values = [values[unit] for unit in unit_ids]
        array = plain(values).copy()
        if array.shape[:1] != (len(unit_ids),):
            raise ValueError(
                f"metadata[{name!r}] has shape {array.shape}. Give one value for each of the "
                f"{len(unit_ids)} units, in their order or as a dict by id."
            )
        if array.dtype.kind not in "biuf":
            array = np.where(array.astype(str) == "nan", "", array.astype(str))
        checked["unit_" if name == "unit" else str(name)] = array
    return checked


def chosen(units: Any, unit_ids: Sequence[Hashable]) -> Int[np.ndarray, " chosen"]:
    """The places of some units, given by id or as a mask."""
    wanted = list(units) if np.iterable(units) and not isinstance(units, str) else [units]
    if wanted and all(np.asarray(each).dtype == bool for each in wanted):
        if len(wanted) != len(unit_ids):
            raise ValueError(f"The mask has {len(wanted)} entries for {len(unit_ids)} units.")
        wanted = list(compress(unit_ids, wanted))
    places = {unit: i for i, unit in enumerate(unit_ids)}
    if unknown := [unit for unit in wanted if unit not in places]:
        raise ValueError(
            f"The recording has no unit {listing(map(repr, unknown))}. Its ids are "
            f"{listing(map(repr, unit_ids))}."
        )
    if not 0 < len(wanted) == len(set(wanted)):
        raise ValueError(
            f"Select at least one unit, and each once; got {listing(wanted) or 'none'}."
        )
    return np.array([places[unit] for unit in wanted])


def quality_column(metadata: Mapping[str, np.ndarray]) -> str | None:
    """The column of labels such as "good" and "noise", if there is one."""
    names = {re.sub(r"[\W_]", "", name.lower()): name for name in metadata}
    for name in filter(None, map(names.get, _QUALITY)):
        if np.isin(np.strings.lower(metadata[name].astype(str)), _LABELS).any():
            return name
    return names.get("quality")


def tally(labels: np.ndarray) -> str:
    """As in "253 good, 150 mua"."""
    counts = Counter(labels.tolist()).most_common()
    return listing(f"{n} {'unlabelled' if label == '' else label}" for label, n in counts)
