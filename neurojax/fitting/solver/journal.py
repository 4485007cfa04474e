"""What is shown of a run while it lasts, and what is kept of it so that it can go on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from neurojax.core.objective import Task
from neurojax.core.quasi_newton import QuasiNewtonState, Status
from neurojax.fitting.checkpoint import Checkpoint
from neurojax.model.streaming import Standardization

_LEARNED = ("moves", "gradient_changes", "products", "n_learned")


@dataclass(frozen=True)
class Scope:
    """The neurons to fit, if not all; and a `tqdm` bar to show the passes on."""

    wanted: Bool[np.ndarray, " neuron"] | None = None
    bar: Any = None

    def show(self, outcome: Any, running: int, waiting: int) -> None:
        """After a pass, with so many tasks left in this batch and in later ones."""
        if self.bar is not None and self.wanted is not None:
            n_variants = len(outcome.status) // len(self.wanted)
            self.bar.set_postfix_str(f"pass {outcome.passes.max()}", refresh=False)
            self.bar.n = max(self.bar.total - -(-(running + waiting) // n_variants), 0)
            self.bar.update(0)


EVERYONE = Scope()


class Journal:
    """Saves a run's `outcome` and `task`, which it first restores in place.

    Attributes:
        round: The rounds of choosing strengths that are over; -1 if they all are.
        moving: The tasks for the next of those.
        stage: The place in the plan of the stage that is under way.
    """

    def __init__(
        self, checkpoint: Checkpoint | None, outcome: Any, task: Task, units: Standardization
    ) -> None:
        self._checkpoint, self._outcome, self._task, self._units = checkpoint, outcome, task, units
        self._saved = saved = checkpoint.saved if checkpoint else {}
        self.round, self.stage = int(saved.get("round", 0)), int(saved.get("stage", 0))
        self.moving: Any = saved.get("moving")
        self.tasks = np.flatnonzero(outcome.status == Status.RUNNING)
        if saved:
            outcome.weights[:] = units.from_user(saved["weights"])
            for name, array in self._arrays().items():
                array[:] = saved[name]

    def tuned(self, round: int, moving: Int[np.ndarray, " task"]) -> None:
        """After a round."""
        self.round, self.moving = round, moving
        if self.due:
            self.save()

    @property
    def due(self) -> bool:
        return self._checkpoint is not None and self._checkpoint.due

    def save(self, group: Any = None, states: Any = None, ended: bool = False) -> None:
        """With what the tasks in a `group` have learned of curvature."""
        if self._checkpoint is None:
            return
        arrays: dict[str, Any] = self._arrays() | {"round": self.round, "stage": self.stage}
        arrays["ended"], arrays["weights"] = ended, self._units.to_user(self._outcome.weights)
        arrays |= {} if self.moving is None else {"moving": self.moving}
        if isinstance(states, QuasiNewtonState):
            rows = np.flatnonzero(self._outcome.status[group] == Status.RUNNING)
            arrays |= {"group": group[rows], "frame": self._frame()}
            arrays |= {name: np.asarray(getattr(states, name))[rows] for name in _LEARNED}
        self._checkpoint.write(arrays)

    def recall(self, group: Int[np.ndarray, " slot"], states: Any) -> bool:
        """Put that back into a group's new `states`. False if the tasks have lost it."""
        saved = self._saved
        if "group" not in saved or self.stage != saved["stage"]:
            return not saved.get("ended")
        alike = np.shape(getattr(states, "moves", ()))[1:] == saved["moves"].shape[1:]
        if not (alike and np.array_equal(saved["frame"], self._frame())):
            return False
        _, slots, rows = np.intersect1d(group, saved["group"], return_indices=True)
        for name in _LEARNED:
            getattr(states, name)[slots] = saved[name][rows]
        return bool(group[0] >= saved["group"][0])  # an earlier task was in an earlier group

    def forget(self) -> None:
        """Once the stage that was under way is over."""
        self._saved.clear()

    def _arrays(self) -> dict[str, np.ndarray]:
        named = {name: getattr(self._outcome, name) for name in ("status", "passes", "flat")}
        return named | {"strengths": self._task.strengths} | (self._task.target.extra or {})

    def _frame(self) -> np.ndarray:
        """The solver's units, which depend a little on the size of a chunk."""
        return np.concatenate([np.ravel(part) for part in self._units if part is not None])
