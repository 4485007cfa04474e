"""Fisher information, by autodiff, for as many neurons at a time as memory allows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neurojax.core.curvature import SummedGram
from neurojax.core.objective import Clusters, Target
from neurojax.data.recording import Recording
from neurojax.fitting.device import Device, exact_arithmetic, total_over
from neurojax.fitting.solver import dispersion, passes
from neurojax.fitting.solver.parts import Parts
from neurojax.fitting.solver.solve import Solution
from neurojax.model.binding import even_batch
from neurojax.model.problem import Params, Problem

_CHEAP = 2e10  # operations, below which float64 is used from the start
_LEAST_CLUSTERS = 5


@dataclass(frozen=True)
class Method:
    """How uncertainty is measured.

    Attributes:
        information: `"expected"` or `"observed"`. They are equal under a family's default link,
            but for the negative binomial's.
        cluster: For sandwich errors: `"trial"`, or the length of a block in seconds.
    """

    information: Any = "expected"
    cluster: Any = None

    def __post_init__(self) -> None:
        if self.information not in ("expected", "observed"):
            raise ValueError(
                f'information must be "expected" or "observed"; got {self.information!r}.'
            )
        seconds = isinstance(self.cluster, int | float | np.number) and not isinstance(
            self.cluster, bool
        )
        if not (0 < self.cluster < np.inf if seconds else self.cluster in (None, "trial")):
            raise ValueError(
                f'cluster must be "trial" or a length in seconds; got {self.cluster!r}.'
            )


class Information(NamedTuple):
    """Derivatives of one neuron's negated kernel, in the solver's units."""

    hessian: Float[np.ndarray, "weight weight"]
    gradients: Float[np.ndarray, "cluster weight"]
    counts: Float[np.ndarray, " cluster"]  # of scored bins
    extra: Float[np.ndarray, " extra"]  # the information about the family's own parameters


class Informer:
    """Holds the design. It computes in float32 within a chunk until it is told to `sharpen`."""

    def __init__(
        self,
        problem: Problem,
        rec: Recording,
        solution: Solution,
        params: Params,
        method: Method,
        device: Device,
        neurons: Int[np.ndarray, " wanted"],
    ) -> None:
        layout, family, design = problem.layout, problem.family, problem.design
        n, size, chunk = len(neurons), layout.size, design.scored.shape[1]
        self._clusters = Clusters.of(problem.rows[_starts(rec, method.cluster)], chunk)
        cheap = n * len(problem.rows) * size**2 < _CHEAP
        self.sharp = cheap or not family.counts or bool(layout.learned or problem.segments)
        with exact_arithmetic():
            self._parts = Parts(problem, device, min(device.threads, int(design.n_chunks)))
        extra = {name: np.nan_to_num(params[name]) for name in family.extra_parameters}
        self._targets = Target(np.arange(layout.n_neurons, dtype=np.int32), None, extra or None)
        self._neurons = neurons
        self._position, self._kind = solution.position, method.information
        self._skipped = solution.status == "skipped"
        numbers = size * (3 * size + 3 * chunk + 2 * len(self._clusters.starts))
        numbers += 2 * problem.segments.numbers if problem.segments else 0
        most = int(device.memory / 4 / (8 * device.threads * numbers))
        paired = not layout.learned and layout.n_shared <= min(2 * most, 2 * n, 64)
        most = max(most if paired or device.alignment > 1 else min(most, 24), 1)
        self._gram, self._size = SummedGram(layout.n_shared, 1, paired), even_batch(n, most)

    def batches(self) -> list[Int[np.ndarray, " batch"]]:
        """The neurons, in groups of the size that `measure` takes."""
        return np.split(self._neurons, range(self._size, len(self._neurons), self._size))

    def sharpen(self) -> None:
        """Use float64 from now on."""
        self.sharp = True

    def measure(self, neurons: Int[np.ndarray, " batch"]) -> list[Information]:
        """One pass for the Hessians, and one for the gradients."""
        if self._skipped[neurons].all():
            size, n = self._position.shape[1], len(self._clusters.starts)
            shapes: Any = (size, size), (n, size), n, len(self._targets.extra or ())
            return [Information(*map(np.zeros, shapes))] * len(neurons)
        batch = passes.padded(neurons, self._size)
        inputs = self._position[batch], passes.rows_of(self._targets, batch)
        with exact_arithmetic():
            losses = self._parts.losses(float if self.sharp else np.float32)
            hessians = total_over(losses, passes.hessian, *inputs, self._gram, self._kind)
            _, gradients, counts = total_over(losses, passes.by_cluster, *inputs, self._clusters)
            extra = np.zeros((len(batch), len(self._targets.extra or ())))
            for i, name in enumerate(self._targets.extra or ()):
                wide = self._parts.losses(float, widen=True)
                extra[:, i] = -total_over(wide, dispersion.derivatives, *inputs, name)[:, 1]
        return list(map(Information, hessians[: len(neurons)], gradients, counts, extra))


def _starts(rec: Recording, cluster: Any) -> np.ndarray:
    """The first bin of each cluster. Blocks start afresh in each epoch, or join short epochs."""
    if cluster is None:
        return np.zeros(1, int)
    size = len(rec.bins) if cluster == "trial" else max(round(cluster / rec.dt), 1)
    starts = rec.window_starts(size)
    if cluster != "trial" and size > np.median(rec.bins.lengths):
        starts = starts[np.unique(starts // size, return_index=True)[1]]
    if len(starts) < _LEAST_CLUSTERS:
        raise ValueError(
            f"cluster={cluster!r} gives {len(starts)} clusters. Sandwich errors need at least "
            f"{_LEAST_CLUSTERS}, and work best with 30 or more: pass a shorter length in seconds."
        )
    return starts
