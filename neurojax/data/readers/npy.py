"""NumPy's `.npy` and `.npz` files. Pickles are never loaded, and sizes are checked first."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from neurojax.data.limits import within_limit
from neurojax.data.readers.contents import parsing


def load_npy(path: Path) -> np.ndarray:
    """The array."""
    with path.open("rb") as file:
        return _load(file, path, path.stat().st_size)


def load_named_npy(path: Path) -> dict[str, np.ndarray]:
    """The array, named for its file; or each of its fields."""
    array = load_npy(path)
    fields = {name: array[name] for name in array.dtype.names or ()}
    return {name: values.squeeze() for name, values in (fields or {path.stem: array}).items()}


def load_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays by name, without their axes of length one."""
    with parsing(path, "an .npz file"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        within_limit(sum(m.file_size for m in members) // 8, "values in one array", path)
        arrays = {}
        for member in members:
            with parsing(path, "an .npz file"):
                file = archive.open(member)
            with file:
                arrays[member.filename[:-4]] = _load(file, path, member.file_size).squeeze()
    return arrays


def _load(file: IO[bytes], path: Path, size: int) -> np.ndarray:
    form = np.lib.format
    with parsing(path, "a NumPy file"):
        old = form.read_magic(file) == (1, 0)
        shape, _, dtype = (form.read_array_header_1_0 if old else form.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError(
            f"{path} holds pickled Python objects, which can run code and so are never loaded. "
            "Save plain arrays, as in np.savez(path, unit=units, time=times)."
        )
    within_limit(math.prod(shape), "values in one array", path)
    with parsing(path, "a NumPy file"):
        if math.prod(shape) * dtype.itemsize > size:
            raise EOFError(f"it is too short for its shape {shape}")
        file.seek(0)
        array = form.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
