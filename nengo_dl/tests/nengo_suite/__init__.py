"""Nengo's own tests, run against our simulator. This is their pytest plugin."""

import functools
import os

import nengo
import pytest

import nengo_dl


@pytest.fixture(autouse=True, scope="session")
def _at_nengos_precision():
    """Change the simulator's default, so that none of the tolerances is loosened."""
    construct = nengo_dl.Simulator.__init__

    @functools.wraps(construct)
    def precisely(self, *args, **kwargs):
        kwargs.setdefault("dtype", nengo.rc.float_dtype.name)
        kwargs.setdefault("engine", os.environ.get("NENGO_SUITE_ENGINE"))
        construct(self, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nengo_dl.Simulator, "__init__", precisely)
        yield
