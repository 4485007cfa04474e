"""What a saved fit holds."""

from dataclasses import replace
from typing import TYPE_CHECKING

from neurojax.data.recording import Recording
from neurojax.files import PathLike
from neurojax.fitting.storage import archive
from neurojax.fitting.storage.codec import Encoder, stored_fields
from neurojax.version import __version__

if TYPE_CHECKING:
    from neurojax.fitting.result import Fit


def save(fit: "Fit", path: PathLike) -> None:
    """The model, its frozen terms, the solution and the training data. The rest is made again."""
    rec = Recording(**{name: getattr(fit.recording, name) for name in stored_fields(Recording)})
    parts = {
        "model": fit.model,
        "layout": fit.layout,
        "solution": fit.solution,
        "recording": rec if rec.exact is None else replace(rec, store=None),  # type: ignore[arg-type]
        "chunk": fit.problem.design.scored.shape[1],
        "memory": fit.memory,
        "notes": fit.notes,
    }
    encode = Encoder(fit.model, fit.layout)
    document = {name: encode(part) for name, part in parts.items()}
    # The code that is supplied at loading must give this again.
    document["log_likelihood"] = encode(fit.log_likelihood() if encode.code else None)
    header = {"neurojax": __version__, "code": list(encode.code)}
    archive.write(path, header | document, encode.arrays)
