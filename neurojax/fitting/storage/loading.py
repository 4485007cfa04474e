"""`load`: a saved fit, as it was."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neurojax.files import PathLike
from neurojax.fitting.device import Device
from neurojax.fitting.result import Fit
from neurojax.fitting.storage import archive
from neurojax.fitting.storage.codec import Decoder
from neurojax.fitting.storage.supplied import Supplied, WrongCode
from neurojax.messages import NeurojaxWarning, listing
from neurojax.model.binding import numbers_a_bin
from neurojax.model.glm import GLM

_PARTS = ("model", "layout", "solution", "recording", "chunk", "memory", "notes", "log_likelihood")


def load(path: PathLike, *, code: GLM | Mapping[str, Any] | None = None) -> Fit:
    """Open a file from `Fit.save`. Nothing in it is run.

    Args:
        path: From this version of neurojax, or an earlier one.
        code: If the model has code of yours: the model again; or a dict, with a `Custom` term's
            module by the term's name, the `"link"`, and any subclass by its own name. A module's
            weights come from the file.
    """
    document, arrays = archive.read(path)
    try:
        decode = Decoder(arrays, Supplied(code, document["code"]))
        model, layout, solution, rec, chunk, memory, notes, expected = (
            decode(document[name]) for name in _PARTS
        )
        rec = rec if rec.exact is None else replace(rec, store=rec.exact.sparse())
        chunk = min(chunk, Device.default(memory).chunk(numbers_a_bin(layout)))
        with warnings.catch_warnings(action="ignore", category=NeurojaxWarning):  # as when fitted
            fit = Fit(model, rec, model.bind(rec, layout, chunk), solution, memory, notes)
    except WrongCode as error:
        raise ValueError(f"Cannot load {path}: {error}.") from None
    except archive.DAMAGE as error:
        raise archive.damaged(path) from error
    if expected is not None and not np.allclose(fit.log_likelihood(), expected, 1e-9, 1e-3, True):
        raise ValueError(
            f"Cannot load {path}: the code for {listing(map(repr, document['code']))} gives other "
            "likelihoods than when it was saved. Supply the same code, with the same settings."
        )
    return fit
