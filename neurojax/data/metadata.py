"""What is known of each unit beside its spikes."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from neurojax.data.arrays import plain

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


def quality_column(metadata: Mapping[str, np.ndarray]) -> str | None:
    """The column of labels such as "good" and "noise", if there is one."""
    names = {re.sub(r"[\W_]", "", name.lower()): name for name in metadata}
    for name in filter(None, map(names.get, _QUALITY)):
        if np.isin(np.strings.lower(metadata[name].astype(str)), _LABELS).any():
            return name
    return names.get("quality")
