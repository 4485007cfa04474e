"""Neo's spike trains, segments and blocks, each in its own units."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from neurojax.data.arrays import as_seconds
from neurojax.data.binning import pairs_of
from neurojax.data.readers import segments
from neurojax.data.readers.contents import Contents, Intervals, scalar_columns
from neurojax.data.signals import Events, Signal


def read_neo(source: Any) -> Contents:
    """Each segment is an epoch. A unit is observed from its `t_start` to its `t_stop`."""
    held = source if isinstance(source, list | tuple) and hasattr(source[0], "spiketrains") else []
    held = held or getattr(source, "segments", [source])
    parts = [part for part in held if len(getattr(part, "spiketrains", [None]))]
    if not parts:
        raise ValueError(f"The Neo {type(source).__name__} has no spike trains. Sort it first.")
    trains = _by_id(parts)
    spans = [{u: as_seconds([[t.t_start, t.t_stop]]) for u, t in each.items()} for each in trains]
    limits = [np.concatenate(list(each.values())) for each in spans]
    extents = np.array([(pairs.min(), pairs.max()) for pairs in limits])
    moves = segments.shifts(extents)
    times = [{unit: as_seconds(train) for unit, train in each.items()} for each in trains]
    spikes, pairs = segments.joined(times, moves), extents + moves[:, None]
    seen = segments.joined(spans, moves)
    annotated = {unit: t.annotations for each in reversed(trains) for unit, t in each.items()}
    conditions = _columns([getattr(part, "annotations", {}) for part in parts])
    contents = Contents(
        spikes,
        1.0,
        metadata=_columns([annotated[unit] for unit in spikes]),
        observed={u: s[s[:, 0] < s[:, 1]] for u, s in seen.items() if not np.array_equal(s, pairs)},
        epochs=Intervals(pairs, conditions),
        notes=[segments.MOVED] * bool(moves.any()),
    )
    for name, found in _by_name(parts, moves, "analogsignals", "irregularlysampledsignals").items():
        contents.signals[name] = partial(_signal, found)
    for name, found in _by_name(parts, moves, "events").items():
        contents.signals[name] = partial(_events, found)
    for name, found in _by_name(parts, moves, "epochs").items():
        contents.tables[name] = read_epochs(found)
    return contents


def _loaded(item: Any) -> Any:
    """The object that a lazy one stands for."""
    return item.load() if hasattr(item, "load") else item


def _by_id(parts: list[Any]) -> list[dict[Hashable, Any]]:
    """Each segment's trains, by the first label that tells them apart and recurs; or by place."""
    if isinstance(parts[0], dict):
        return parts
    lists = [
        getattr(p, "spiketrains", [p] if hasattr(p, "t_stop") and hasattr(p, "units") else p)
        for p in parts
    ]
    lists = [[_loaded(train) for train in trains] for trains in lists]
    if strange := {type(t).__name__ for trains in lists for t in trains} - {"SpikeTrain"}:
        raise ValueError(
            f"The spikes must be Neo SpikeTrains, a Segment or a Block; got a {strange.pop()}."
        )
    for key in ("unit_id", "id", "name"):
        ids = [[_id(train, key) for train in trains] for trains in lists]
        distinct = all(None not in each and len(set(each)) == len(each) for each in ids)
        if distinct and all(set(each) & set(ids[0]) for each in ids):
            return [dict(zip(*each, strict=True)) for each in zip(ids, lists, strict=True)]
    if len(set(map(len, lists))) > 1:
        raise ValueError(
            "The segments have different numbers of spike trains, so their units cannot be "
            "matched. Give each unit's trains the same name."
        )
    return [dict(enumerate(trains)) for trains in lists]


def _id(train: Any, key: str) -> Hashable:
    value = train.name if key == "name" else train.annotations.get(key)
    return np.asarray(value).item() if np.isscalar(value) else None


def _columns(annotations: list[dict]) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for each in annotations for name in each)
    return scalar_columns({n: np.fromiter((a.get(n) for a in annotations), object) for n in names})


def _by_name(parts: list[Any], moves: np.ndarray, *kinds: str) -> dict[str, list[tuple[Any, int]]]:
    """The segments' objects of some kinds, each with its segment's shift."""
    found: dict[str, list[tuple[Any, int]]] = {}
    for part, move in zip(parts, moves, strict=True):
        items = [item for kind in kinds for item in getattr(part, kind, [])]
        names = [item.name or kinds[0] for item in items]
        for i, (name, item) in enumerate(zip(names, items, strict=True)):
            found.setdefault(f"{name} {i}" if names.count(name) > 1 else name, []).append(
                (item, move)
            )
    return found


def _events(found: list[tuple[Any, int]]) -> Events:
    return Events(np.concatenate([as_seconds(_loaded(item).times) + move for item, move in found]))


def _signal(found: list[tuple[Any, int]]) -> Signal:
    found = [(_loaded(item), move) for item, move in found]
    values = np.concatenate([item.rescale(found[0][0].units).magnitude for item, _ in found])
    return Signal(_events(found).times, values[:, 0] if values.shape[1] == 1 else values)


def read_epochs(found: list[tuple[Any, int]]) -> Intervals:
    """From `Epoch` objects, each with a shift in seconds. Labels and array annotations are kept."""
    found = [(_loaded(item), move) for item, move in found]
    tables = [{"label": item.labels} | item.array_annotations for item, _ in found]
    pairs = np.concatenate([pairs_of(item) + move for item, move in found])
    columns = {name: np.concatenate([t.get(name, []) for t in tables]) for name in tables[0]}
    return Intervals(
        pairs, scalar_columns({k: v for k, v in columns.items() if len(v) == len(pairs)})
    )
