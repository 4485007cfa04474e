"""Penalties on a term's weights, in nats, added to a neuron's total negative log-likelihood."""

import equinox as eqx
import numpy as np


class Ridge(eqx.Module):
    """`strength / 2 * sum(w²)`: a Gaussian prior of precision `strength` on each weight.

    The weights are in the user's units, and the strength does not scale with the number of bins.
    """

    strength: float

    def __check_init__(self) -> None:
        if np.ndim(self.strength) or not 0 <= self.strength < np.inf:
            raise ValueError(f"Ridge needs one finite strength, 0 or more; got {self.strength}.")
