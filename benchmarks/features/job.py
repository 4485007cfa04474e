"""What the tables of jobs are made of."""

from collections.abc import Callable
from typing import NamedTuple


class Job(NamedTuple):
    """`ours` and `theirs` take a `Population`. Whatever of it they use is made before the timing.

    A job's name starts with the public function that it times. `theirs` is a peer's way to the
    same result; if that is for `neurons` of them only, its time is scaled to all.
    """

    ours: Callable
    peer: str = ""
    theirs: Callable | None = None
    neurons: int | None = None
