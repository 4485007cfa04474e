"""`nj.read`: the choice of a reader."""

from collections.abc import Mapping, Sequence
from typing import Any

from neurojax.data.readers import kilosort, nwb, tables
from neurojax.data.readers.assemble import Options, assemble
from neurojax.data.readers.contents import existing
from neurojax.data.readers.matlab import load_mat
from neurojax.data.readers.npy import load_named_npy, load_npz
from neurojax.data.readers.text import Dialect
from neurojax.data.readers.variables import read_variables
from neurojax.data.recording import Recording
from neurojax.files import PathLike

_VARIABLES = {".mat": load_mat, ".npy": load_named_npy, ".npz": load_npz}
_OTHERS = (
    dict.fromkeys([".xlsx", ".xls", ".ods"], "Save the sheet as CSV.")
    | dict.fromkeys([".parquet", ".feather", ".json"], "Pass a DataFrame to Recording.from_table.")
    | dict.fromkeys([".pkl", ".pickle"], "A pickle can run code. Save the spikes with np.savez.")
    | dict.fromkeys([".bin", ".cbin"], "Sort the spikes first, and read the sorter's folder.")
    | dict.fromkeys([".nev", ".nex", ".nix", ".plx", ".smr"], "Use Neo and Recording.from_neo.")
    | dict.fromkeys([".zip", ".gz"], "Unpack it first.")
)


def read(
    path: PathLike,
    *,
    dt: float,
    unit: str | None = None,
    sample_rate: float | None = None,
    quality: str | Sequence[str] | Mapping[str, Any] | None = None,
    epochs: Any = None,
    trials: Any = None,
    signals: Any = None,
    signals_unit: str | None = None,
    trials_unit: str | None = None,
    columns: Mapping[str, Any] | None = None,
    variable: str | Sequence[str] | None = None,
    axes: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Recording:
    """Read and bin an NWB file, a Kilosort or Phy folder, a table, or a NumPy or MATLAB file.

    Args:
        path: The file or folder.
        dt: The bin width in seconds.
        unit: `"s"`, `"ms"` or `"us"`, for spike times whose file does not say. The default is "s".
        sample_rate: In Hz, for spike times that are sample numbers.
        quality: Keep the units with this label, such as `"good"`, or with one of several;
            `{"KSLabel": "good"}` names the column. The default keeps all.
        epochs: `(start, stop)` pairs in seconds, or a table: a file, a DataFrame, an
            `IntervalSet`, or the name of one in an NWB file. Rows that overlap are joined.
        trials: The same, but a row that overlaps the next is cut short. A table's other columns
            become signals with a value for each trial. With `epochs`, only trials inside them.
        signals: A table with a column of times (a file or a DataFrame), the name of a signal in
            the file, or a list of these; or a dict by name of these, or of anything that
            `Recording.from_spikes` takes. The default is the file's behaviour.
        signals_unit: As `unit`, for the times in tables of signals.
        trials_unit: As `unit`, for the times in tables of trials and of epochs.
        columns: Which of a table's are the `"unit"` and the `"time"`, by name or from 0. The
            unit may be several, as in `{"unit": ["tetrode", "cell"]}`.
        variable: Which of a `.mat` or `.npz` file's holds the spikes; or several, one a unit.
        axes: Of an array of counts: `"time"`, `"unit"` and `"trial"`, in its order.
        decimal: `"."` or `","`, for numbers such as 1,234 that leave it in doubt.
        encoding: Of text files that have no byte-order mark.
    """
    path, dialect = existing(path), Dialect(encoding, decimal)
    options = Options(
        dt=dt,
        unit=unit,
        sample_rate=sample_rate,
        quality=quality,
        epochs=epochs,
        trials=trials,
        signals=signals,
        signals_unit=signals_unit,
        trials_unit=trials_unit,
        dialect=dialect,
    )
    if path.is_dir() and not (path / "spike_times.npy").exists():
        sessions = list(path.glob("*.nwb"))
        path = sessions[0] if len(sessions) == 1 else path
    suffix = path.suffix.lower()
    if folder := kilosort.folder_of(path):
        return assemble(kilosort.read_kilosort(folder, dialect), options)
    if suffix in (".nwb", ".h5", ".hdf5"):
        with nwb.open_nwb(path) as contents:
            return assemble(contents, options)
    if suffix in _VARIABLES:
        found = read_variables(_VARIABLES[suffix](path), str(path), variable, axes, columns)
        return assemble(found, options)
    if suffix in _OTHERS:
        raise ValueError(f"neurojax does not read {suffix} files. {_OTHERS[suffix]}")
    return assemble(tables.read_spikes(path, dialect, columns), options)
