"""The file: a zip of one JSON document and the `.npy` arrays that it refers to."""

import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from neurojax.files import PathLike, replacing
from neurojax.fitting.device import check_result

Arrays = dict[str, np.ndarray]

FORMAT = 1
# By the format that each reads: a function that rewrites a document and its arrays as the next one.
MIGRATIONS: dict[int, Callable[[dict[str, Any], Arrays], None]] = {}

_DOCUMENT = "fit.json"
_FAULTS = (zipfile.BadZipFile, zlib.error, TokenError, EOFError, OSError, MemoryError, RuntimeError)
DAMAGE = (*_FAULTS, ValueError, LookupError, TypeError, AttributeError, OverflowError)


def write(path: PathLike, document: dict[str, Any], arrays: Arrays) -> None:
    """Replace the file, whole or not at all."""
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(_DOCUMENT, "w") as entry:
            entry.write(json.dumps({"format": FORMAT} | document).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read(path: PathLike) -> tuple[dict[str, Any], Arrays]:
    """The document and its arrays, in today's format."""
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except DAMAGE as error:
            raise damaged(path) from error
        size = sum(entry.file_size for entry in archive.infolist())
        check_result(size / 8, f"The fit in {path}", "Load it on a larger machine.")
        try:
            document = json.loads(archive.read(_DOCUMENT))
            newer = document["format"] > FORMAT
            arrays = {} if newer else _arrays(archive)
            for version in range(document["format"], FORMAT):
                MIGRATIONS[version](document, arrays)
        except DAMAGE as error:
            raise damaged(path) from error
    if newer:
        raise ValueError(
            f"{path} is in format {document['format']}, from a newer neurojax "
            f"({document.get('neurojax')}); this one reads up to {FORMAT}. Upgrade neurojax."
        )
    return document, arrays


def damaged(path: PathLike) -> ValueError:
    """What to say of a file that cannot be read."""
    return ValueError(
        f"{path} is not a saved fit, or is damaged or cut short. Copy it again, or save it anew "
        "with fit.save. To open a recording, use nj.read."
    )


def _arrays(archive: zipfile.ZipFile) -> Arrays:
    arrays = {}
    for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
        with archive.open(name) as entry:
            arrays[name.removesuffix(".npy")] = np.lib.format.read_array(entry, allow_pickle=False)
            if entry.read(1):  # an entry's checksum is tested at its end
                raise ValueError(f"{name} is longer than its header says.")
    return arrays
