import pytest

from nengo_dl.deploy.loihi import EMULATOR_PACKAGES
from nengo_dl.tests.deploy.environments import python_with


@pytest.fixture(scope="session")
def emulator(pytestconfig):
    return python_with(pytestconfig, "loihi", EMULATOR_PACKAGES)
