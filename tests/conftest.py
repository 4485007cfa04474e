import os

import jax
import pytest
from hypothesis import settings

from examples import public_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("NEUROJAX_DATA"):
        pytest.skip("NEUROJAX_DATA does not name the folder of public recordings")
    return public_data


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each one holds memory maps, and a process has only so many."""
    yield
    jax.clear_caches()
