"""Where results may be written. That is settled before any long work."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from neurojax.cli import console
from neurojax.cli.reading import FIT_SUFFIX
from neurojax.data.readers import kilosort
from neurojax.fitting.result import Fit

TABLE_SUFFIX, PAGE_SUFFIX = ".neurons.csv", ".html"


def named_after(source: Path, suffix: str, given: Path | None, folder: Path = Path()) -> Path:
    """The `given` file. For a folder, or for none, the source's name is used in it."""
    source = Path(os.path.abspath(source))
    place = folder if given is None else given.expanduser()
    name = (source.name if source.is_dir() else source.stem) + suffix
    return place / name if given is None or place.is_dir() else place


def check(outputs: list[Path], inputs: Iterable[Path | None], force: bool) -> None:
    """Refuse to replace an input; or an earlier result, without `force`; or what cannot be."""
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError(f"Two results would both be written to {outputs[0]}. Name two files.")
    sources = [path.expanduser() for path in inputs if path and path.expanduser().exists()]
    for path in outputs:
        if path.exists():
            _check_replaceable(path, sources, force)
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise OSError(
                f"Cannot write in {path.resolve().parent}: {error.strerror}. Name another place "
                "with --output."
            ) from None


def _check_replaceable(path: Path, sources: list[Path], force: bool) -> None:
    """In an input folder, every file counts as input unless it is named as results are."""
    ours = path.name.endswith((FIT_SUFFIX, TABLE_SUFFIX, PAGE_SUFFIX))
    for source in sources:
        folder = source if source.is_dir() else kilosort.folder_of(source)
        inside = folder is not None and folder.resolve() in path.resolve().parents
        if path.samefile(source) or (inside and not ours):
            raise ValueError(f"{path} is part of the input, which is never overwritten.")
    if not path.is_file():
        raise ValueError(f"{path} is not a plain file. Name another with --output.")
    if not force:
        raise FileExistsError(
            f"{path} already exists. Pass --force to overwrite it, or name another with --output."
        )


def save(fit: Fit, path: Path, force: bool) -> None:
    """If its place has been lost during the work, the fit is kept in a temporary folder."""
    try:
        check([path], [], force)
        fit.save(path)
    except (OSError, ValueError) as error:
        spare = Path(tempfile.mkdtemp(prefix="neurojax-")) / path.name
        fit.save(spare)
        raise OSError(f"{console.explained(error)} The fit is safe in {spare}.") from error
