"""Run the code in the README and the manual: `python docs/run_examples.py [PAGE ...]`.

Each page's Python blocks and `neurojax` commands run in order, in a scratch folder. A page that
links to the tutorial's session starts with the tutorial's variables and files. A block is left out
if the line above it is `<!-- not run: the reason -->`. A warning from neurojax is an error.
"""

import contextlib
import datetime
import io
import os
import shlex
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import pynwb
from markdown_it import MarkdownIt

import neurojax as nj
from neurojax.cli.main import main as command

ROOT = Path(__file__).resolve().parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
SESSION = "(tutorial.md#the-session)"


def run(page: Path, names: dict[str, Any]) -> None:
    """Run a page in the working folder, with its own line numbers in any traceback."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for before, block in pairwise(tokens):
        if block.type != "fence" or before.content.startswith("<!-- not run: "):
            continue
        if block.info == "python":
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), names)
            plt.close("all")
        elif block.info == "toml":
            Path("model.toml").write_text(block.content, encoding="utf-8")
        elif block.info == "sh":
            for line in block.content.splitlines():
                program, *words = shlex.split(line, comments=True) or [""]
                if Path(program).name == "neurojax" and command(words):
                    raise RuntimeError(f"`{line}` failed.")


def write_other_formats(rec: nj.Recording) -> None:
    """The tutorial's spikes, as the files that stand for the reader's own."""
    trains = dict(zip(rec.unit_ids, rec.spike_times, strict=True))
    rows = [(unit, t) for unit, times in trains.items() for t in times]
    pd.DataFrame(rows, columns=["unit", "time"]).to_csv("spikes.csv", index=False)
    trials = pd.DataFrame({"start": range(0, 300, 10), "stop": range(8, 300, 10)}, dtype=float)
    trials.to_csv("trials.csv", index=False)
    session = pynwb.NWBFile("Simulated", "session", datetime.datetime.now(datetime.UTC))
    for times in trains.values():
        session.add_unit(spike_times=times)
    for start, stop in trials.to_numpy():
        session.add_trial(start, stop)
    with pynwb.NWBHDF5IO("session.nwb", "w") as file:
        file.write(session)


def succeeds(page: Path, folder: Path, names: dict[str, Any]) -> bool:
    """Run a page, and say how it went. What it prints is shown only if it fails."""
    folder.mkdir(exist_ok=True)
    start, output, failure = time.perf_counter(), io.StringIO(), ""
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(action="error", category=nj.NeurojaxWarning),
    ):
        try:
            run(page, names)
        except (Exception, SystemExit):
            failure = f"FAILED\n{output.getvalue()}{traceback.format_exc()}"
    print(f"{page.name:20} {time.perf_counter() - start:5.1f} s {failure}", flush=True)
    return not failure


def main() -> None:
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    pages = pages or [ROOT / "README.md", *sorted(TUTORIAL.parent.glob("*.md"))]
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/compiled"
        folder, session, failed = Path(scratch, "tutorial"), {"__name__": "__main__"}, []
        if not succeeds(TUTORIAL, folder, session):
            sys.exit(1)
        with contextlib.chdir(folder):
            write_other_formats(session["rec"])
        for page in filter(TUTORIAL.__ne__, pages):
            continues = SESSION in page.read_text(encoding="utf-8")
            if continues:
                shutil.copytree(folder, Path(scratch, page.stem))
            names = dict(session) if continues else {"__name__": "__main__"}
            if not succeeds(page, Path(scratch, page.stem), names):
                failed.append(page.name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
