"""The objects of pynapple, Neo and SpikeInterface. None of them is imported to read one."""

from typing import Any

from neurojax.data.readers.contents import Intervals


def as_table(given: Any) -> Intervals:
    raise NotImplementedError


def named_signals(given: Any) -> dict[str, Any]:
    raise NotImplementedError
