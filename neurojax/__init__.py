"""Statistical models of spike trains, fitted exactly for whole populations, in JAX."""

import lazy_loader

import neurojax.fitting.fit  # noqa: F401  # the rest is imported on first use

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("sklearn")  # it needs an extra
__dir__ = __all__.copy
