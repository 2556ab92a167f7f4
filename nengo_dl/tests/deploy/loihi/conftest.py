import sys

import pytest

from nengo_dl.deploy.loihi import EMULATOR_PACKAGES
from nengo_dl.tests.deploy.environments import python_with


@pytest.fixture(scope="session")
def emulator(pytestconfig):
    """A Python with the emulator as its makers ship it, where there is one."""
    if sys.version_info >= (3, 13):  # NumPy 1 was never released for it
        return sys.executable
    return python_with(pytestconfig, "loihi", EMULATOR_PACKAGES)
