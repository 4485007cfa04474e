"""The folders that Kilosort 1 to 4 write and Phy curates."""

import ast
import contextlib
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from neurojax.data.limits import within_limit
from neurojax.data.readers.contents import Contents, by_number
from neurojax.data.readers.matrices import is_whole
from neurojax.data.readers.npy import load_npy
from neurojax.data.readers.text import Dialect, read_sheet, read_text
from neurojax.messages import listing

_CLUSTERS = ("spike_clusters.npy", "spike_templates.npy")
_ID = ("cluster_id", "id")
_OWN_FILE = r"params\.py|cluster_.*\.[tc]sv|(spike_(times|clusters|templates)|amplitudes)\.npy"


def folder_of(path: Path) -> Path | None:
    """The Kilosort folder that `path` is, is a file of, or holds just one of."""
    if path.is_file():
        sorted_here = any(path.with_name(name).exists() for name in _CLUSTERS)
        ours = path.name == "params.py" or (sorted_here and re.fullmatch(_OWN_FILE, path.name))
        if not ours:
            return None
        path = path.parent
    patterns = ("spike_times.npy", "*/spike_times.npy", "*/*/spike_times.npy")
    found = next(filter(None, (sorted(path.glob(pattern)) for pattern in patterns)), [])
    if len(found) == 1:
        return found[0].parent
    if found:
        folders = listing(file.parent.relative_to(path) for file in found)
        raise ValueError(f"{path} holds several Kilosort folders: {folders}. Name one.")
    raise FileNotFoundError(
        f"{path} is not a Kilosort or Phy folder: it has no spike_times.npy. Name such a folder, "
        f"or a file. It holds {listing(sorted(p.name for p in path.iterdir())) or 'nothing'}."
    )


def read_kilosort(folder: Path, dialect: Dialect) -> Contents:
    """Every cluster that has spikes, with the columns of the `cluster_*.tsv` as metadata."""
    assigned = next((folder / name for name in _CLUSTERS if (folder / name).exists()), None)
    if assigned is None:
        raise FileNotFoundError(
            f"{folder} has neither {' nor '.join(_CLUSTERS)}. Copy the whole Kilosort folder."
        )
    times, clusters = _per_spike(folder / "spike_times.npy"), _per_spike(assigned)
    if len(times) != len(clusters) or not len(times):
        raise ValueError(
            f"{folder} has {len(times)} spike times, and {len(clusters)} entries in "
            f"{assigned.name}. Both must come whole from one sorting that found spikes."
        )
    spikes = by_number(times, clusters)
    metadata = _metadata(folder, list(spikes), dialect)
    return Contents(spikes, _sample_rate(folder / "params.py"), True, metadata=metadata)


def _per_spike(path: Path) -> np.ndarray:
    values = load_npy(path)
    within_limit(values.size, "spikes", path)
    flat = sum(length > 1 for length in values.shape) < 2
    if not (flat and values.dtype.kind in "iuf" and is_whole(values)):
        raise ValueError(
            f"{path} should hold a whole number for each spike, as Kilosort writes it; it has "
            f"shape {values.shape} of {values.dtype}. For times in seconds, save the times and "
            "the clusters in one .npz file, and read that."
        )
    return values.ravel()


def _sample_rate(params: Path) -> float | None:
    """The last number assigned to it. The other lines need not be valid: Windows paths are not."""
    if not params.is_file():
        return None
    text, rate = read_text(params, "latin1"), None
    for value in re.findall(r"(?m)(?:^|;)[ \t]*sample_rate[ \t]*=([^;\n]{1,200})", text):
        rate = None
        with contextlib.suppress(ValueError, TypeError, SyntaxError):
            number = re.sub(r"^(?:float|int|np\.\w+)(?=\()", "", value.strip())
            rate = float(ast.literal_eval(number))
    return rate if rate and 0 < rate < np.inf else None


def _metadata(folder: Path, ids: list[Hashable], dialect: Dialect) -> dict[str, np.ndarray]:
    """With `"quality"`: the curator's labels if there are any, or else Kilosort's."""
    # A later file wins. Phy derives cluster_info.tsv from the others, so it may be stale.
    order = {"cluster_info.tsv": 0, "cluster_groups.csv": 1, "cluster_group.tsv": 3}
    paths = [*folder.glob("cluster_*.tsv"), *folder.glob("cluster_group*.csv")]
    columns: dict[str, np.ndarray] = {}
    for path in sorted(paths, key=lambda path: (order.get(path.name, 2), path.name)):
        if path.stat().st_size:
            columns |= _cluster_table(path, ids, dialect)
    for name in ("group", "KSLabel"):
        labels = np.strings.lower(columns.get(name, np.array([])).astype(str))
        if (labelled := ~np.isin(labels, ["nan", "unsorted"])).any():
            if "quality" in columns:  # a label of the curator's own
                columns["phy_quality"] = columns.pop("quality")
            return columns | {"quality": np.where(labelled, labels, "unsorted")}
    return columns


def _cluster_table(path: Path, ids: list[Hashable], dialect: Dialect) -> dict[str, np.ndarray]:
    def usual(name: str) -> str:
        word = name.lower().replace(" ", "_")
        return {"group": "group", "kslabel": "KSLabel"}.get(word, word if word in _ID else name)

    known = (*_ID, "group", "KSLabel")
    sheet = read_sheet(path, lambda name: usual(name) in known, lambda _: False, dialect)
    key = next((name for name in sheet.names if usual(name) in _ID), None)
    if key is None:
        if not path.name.startswith(("cluster_group", "cluster_info", "cluster_KSLabel")):
            return {}
        raise ValueError(f"{path} has no column cluster_id. Restore its header, or remove it.")
    numbers = sheet.numbers(key, complete=False)
    if (bad := (numbers % 1 != 0) | sheet.frame[key].duplicated().to_numpy()).any():
        raise sheet.fault(key, bad, "is not a new cluster's number. Correct or remove the row.")
    row: dict[Any, int] = {int(number): i for i, number in enumerate(numbers)}
    rows = np.array([row.get(unit, -1) for unit in ids])

    def aligned(values: np.ndarray) -> np.ndarray:
        blank: Any = "nan" if values.dtype.kind == "U" else np.nan
        return (np.append(values, blank) if (rows < 0).any() else values)[rows]

    names = [name for name in sheet.names if name != key]  # a curator may type anything in them
    return {usual(name): aligned(sheet.values(name, strict=False)) for name in names}
