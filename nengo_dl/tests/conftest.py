"""Settings that every test shares."""

import os
import sys

import nengo
import numpy as np
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

if os.environ.get("KERAS_BACKEND") == "jax":
    # Hiding TensorFlow shows that nothing on this backend needs it.
    sys.modules["tensorflow"] = None

    if os.environ.get("JAX_ENABLE_X64") != "0":
        import jax
        import keras

        keras.config.set_x64_mode("explicit_x64")
        jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True, scope="session")
def _no_decoder_cache():
    """Tests neither read nor fill the user's cache."""
    nengo.rc["decoder_cache"]["enabled"] = "False"


@pytest.fixture
def rng():
    return np.random.RandomState(0)
