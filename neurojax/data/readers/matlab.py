"""MATLAB's `.mat` files, as plain variables: structs become dicts, and cells become lists."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from neurojax.data.limits import within_limit
from neurojax.data.readers.contents import natural_order, parsing
from neurojax.extras import optional

_KIND = "a MATLAB file"


def load_mat(path: Path) -> dict[str, Any]:
    """The variables by name. SciPy reads up to version 7, and pymatreader version 7.3."""
    from scipy.io import matlab

    with parsing(path, _KIND):
        hdf5 = matlab.matfile_version(path)[0] == 2
    library = optional("pymatreader", "mat") if hdf5 else matlab
    with parsing(path, _KIND):
        listed = library.whosmat(path)
    for name, shape, kind in listed:
        within_limit(0 if kind == "sparse" else math.prod(shape), "values in one array", name)
    with parsing(path, _KIND), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about objects, which are left out
        found = library.read_mat(path) if hdf5 else matlab.loadmat(path, struct_as_record=False)
        variables = {name: _plain(found[name], hdf5) for name, *_ in listed if name in found}
    for name, shape, kind in listed:
        if kind == "cell" and sum(length > 1 for length in shape) > 1:  # pymatreader flattens it
            variables[name] = np.empty(shape, object)
    return variables


def _plain(value: Any, unordered: bool) -> Any:
    """Arrays lose their axes of length one. A grid of cells stays an array of objects."""
    if hasattr(value, "_fieldnames"):
        value = {name: getattr(value, name) for name in value._fieldnames}
    if isinstance(value, dict):
        names = sorted(value, key=natural_order) if unordered else value
        return {name: _plain(value[name], unordered) for name in names}
    if isinstance(value, list):
        return [_plain(each, unordered) for each in value]
    if hasattr(value, "toarray"):
        within_limit(math.prod(value.shape), "values in one array", "A sparse matrix")
        value = value.toarray()
    array = np.squeeze(value)
    if value is None or array.dtype.names:
        return None
    if array.dtype != object or array.ndim > 1:
        return array.ravel() if not array.size else array
    cells = [_plain(each, unordered) for each in array.ravel()]
    return cells[0] if len(cells) == 1 and hasattr(array.item(), "_fieldnames") else cells
