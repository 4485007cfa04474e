"""The bases, under their public name. They are defined in `neurojax.model.bases`."""

from neurojax.model.bases import *  # noqa: F403
