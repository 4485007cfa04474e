"""SpikeInterface's sortings."""

from typing import Any

import numpy as np

from neurojax.data.readers import segments
from neurojax.data.readers.contents import Contents, Intervals, scalar_columns


def read_sorting(sorting: Any) -> Contents:
    """The units with their properties. Each segment is an epoch.

    Times stay in samples, unless the sorting's clock is more than samples over their rate.
    """
    rate, ids = float(sorting.get_sampling_frequency()), np.asarray(sorting.unit_ids).tolist()
    if not ids:
        raise ValueError("The sorting has no units. Check its curation.")
    indices, recorded = range(sorting.get_num_segments()), sorting.has_recording()
    starts = [
        sorting.get_start_time(i) if hasattr(sorting, "get_start_time") else 0 for i in indices
    ]
    timed = any(starts) or (recorded and any(map(sorting.has_time_vector, indices)))
    second, parts, extents = 1.0 if timed else rate, [], []
    for i, start in zip(indices, starts, strict=True):
        part = {
            u: sorting.get_unit_spike_train(u, segment_index=i, return_times=timed) for u in ids
        }
        last = max((times.max() for times in part.values() if len(times)), default=start)
        if recorded:
            last = sorting.get_end_time(i) + 1 / rate if timed else sorting.get_num_samples(i)
        parts.append(part if timed else {u: times.astype(np.int64) for u, times in part.items()})
        extents.append((start, last))
    pairs = np.array(extents, np.float64)
    moves = segments.shifts(pairs, second)
    properties = {name: sorting.get_property(name) for name in sorting.get_property_keys()}
    return Contents(
        segments.joined(parts, moves),
        second,
        in_samples=not timed,
        metadata=scalar_columns(properties),
        epochs=Intervals((pairs + moves[:, None]) / second),
        notes=[segments.MOVED] * bool(moves.any()),
    )
