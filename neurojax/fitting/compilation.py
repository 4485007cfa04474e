"""Compiled programs, kept on disk from one process to the next."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from neurojax.files import PathLike


def keep_compiled(folder: PathLike | None = None) -> Path:
    """Have JAX keep what it compiles in a folder, so that later processes start sooner.

    It holds for all of this process's JAX code. The folder is returned, and may be deleted at any
    time. It holds machine code, so nobody else should be able to write to it.

    Args:
        folder: The default is `JAX_COMPILATION_CACHE_DIR`, or else `neurojax` in your user's cache.
    """
    from platformdirs import user_cache_path

    path = Path(folder or os.getenv("JAX_COMPILATION_CACHE_DIR") or user_cache_path("neurojax"))
    path = path.expanduser().resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    compilation_cache.reset_cache()
    compilation_cache.set_cache_dir(str(path))
    # JAX keeps only the programs that took a second, and a fit is many that take less.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return path
