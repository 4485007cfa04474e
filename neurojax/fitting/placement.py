"""Where a fit runs: the devices of this process, and its share of the neurons among processes."""

import os
import pickle
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool


class Placement(NamedTuple):
    """`n_processes` fit some neurons each, and this is the one at `rank`."""

    local: list[Any]
    rank: int = 0
    n_processes: int = 1

    @classmethod
    def of(cls, devices: Any) -> "Placement":
        """From `"all"`, a number of local devices, or a list of devices; None for the default."""
        if devices is None:
            return cls([])
        if isinstance(devices, str) and devices == "all":
            if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
                _join_slurm_step()
            devices = jax.devices()
        elif isinstance(devices, Integral) and 0 < int(devices) <= jax.local_device_count():
            devices = jax.local_devices()[: int(devices)]
        valid = isinstance(devices, list | tuple) and all(
            isinstance(d, jax.Device) for d in devices
        )
        if not (valid and 0 < len(devices) == len(set(devices))):
            raise ValueError(
                f'devices must be "all", a number up to the {jax.local_device_count()} that JAX '
                f"sees here, or a list of distinct JAX devices; got {devices!r}."
            )
        local = [device for device in devices if device.process_index == jax.process_index()]
        if len(local) == len(devices):
            return cls(local)
        if len({device.process_index for device in devices}) < jax.process_count():
            raise ValueError(
                "devices must be all this process's, or include some of every process."
            )
        return cls(local, jax.process_index(), jax.process_count())

    @property
    def mesh(self) -> Mesh | None:
        return Mesh(np.array(self.local), ("neuron",)) if len(self.local) > 1 else None

    def share(self, wanted: Bool[np.ndarray, " neuron"]) -> Bool[np.ndarray, " neuron"]:
        """This process's, in turn with the others, since neighbours tend to cost alike."""
        return wanted & (np.cumsum(wanted) % self.n_processes == self.rank)

    def gather(self, value: Any) -> list[Any]:
        """That of each process. They must all call this."""
        if self.n_processes == 1:
            return [value]
        from jax.experimental.multihost_utils import process_allgather

        data = np.frombuffer(pickle.dumps(value), np.uint8)
        longest = process_allgather(np.int32(len(data))).max()
        rows = process_allgather(np.pad(data, (0, longest - len(data))))
        return [pickle.loads(row.tobytes()) for row in rows]


def _join_slurm_step() -> None:
    if jax.distributed.is_initialized():
        return
    try:
        jax.distributed.initialize(cluster_detection_method="slurm")
    except RuntimeError as error:
        raise RuntimeError(
            "The tasks of this SLURM step could not join. If the script computes with JAX before "
            "this fit, call jax.distributed.initialize() at its top."
        ) from error
