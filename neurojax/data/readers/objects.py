"""The choice of a reader for an object of pynapple, Neo or SpikeInterface. None is imported."""

from typing import Any

from neurojax.data.arrays import library_of
from neurojax.data.readers.contents import Contents
from neurojax.data.readers.neo import read_neo
from neurojax.data.readers.pynapple import read_pynapple
from neurojax.data.readers.spikeinterface import read_sorting

READERS = {"pynapple": read_pynapple, "neo": read_neo, "spikeinterface": read_sorting}


def library_of_spikes(spikes: Any) -> str | None:
    """Which of the libraries made `spikes`. A list or dict counts only if it is of Neo's trains."""
    if isinstance(spikes, list | tuple | dict):
        trains = spikes.values() if isinstance(spikes, dict) else spikes
        return "neo" if spikes and all(library_of(each) == "neo" for each in trains) else None
    if hasattr(spikes, "get_unit_spike_train"):
        return "spikeinterface"
    return library_of(spikes) if library_of(spikes) in READERS else None


def read_object(spikes: Any, library: str) -> Contents:
    """The contents of an object that should be one of `library`'s."""
    if library_of_spikes(spikes) != library:
        raise ValueError(
            f"from_{library} takes the spikes as {library} holds them; got a "
            f"{type(spikes).__name__}. For arrays of times use Recording.from_spikes, and for a "
            "file nj.read."
        )
    return READERS[library](spikes)
