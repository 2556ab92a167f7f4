"""Running Nengo's builder."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import nengo
import numpy as np
from nengo.builder import Model
from nengo.builder.connection import BuiltConnection
from nengo.builder.ensemble import BuiltEnsemble
from nengo.cache import get_default_decoder_cache
from nengo.exceptions import NengoWarning

from nengo_dl._support.collector import collector_paused
from nengo_dl._support.messages import warn
from nengo_dl.builder.steps import quick_steps
from nengo_dl.config import get_setting

# A build changes, and then restores, settings of the whole process: the precision, the
# garbage collector and BLAS's threads.
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def _double_precision() -> Iterator[None]:
    before = nengo.rc["precision"]["bits"]
    nengo.rc["precision"]["bits"] = "64"
    try:
        yield
    finally:
        nengo.rc["precision"]["bits"] = before


def _rounded(built: Any, dtype: str) -> Any:
    return built._replace(
        **{
            field: value.astype(dtype)
            for field, value in built._asdict().items()
            if isinstance(value, np.ndarray) and value.dtype.kind == "f"
        }
    )


def build_model(
    network: nengo.Network | None,
    dt: float,
    dtype: str,
    model: Model | None = None,
    progress: Any = None,
) -> Model:
    """
    Build ``network`` into ``model``, or into a new one.

    Decoders are solved in double precision whatever ``dtype`` and ``nengo.rc`` say,
    because weakly regularised solves fail in single precision. ``model.params`` then
    holds the results rounded to ``dtype``.
    """
    if model is not None and dt != model.dt:
        warn(f"dt is {dt}, but the model's dt of {model.dt} is used.", NengoWarning)
    with _ONE_AT_A_TIME, _double_precision(), collector_paused():
        if model is None:
            cache = get_default_decoder_cache()
            model = Model(float(dt), f"{network}, dt={dt:f}", decoder_cache=cache)
        if network is None:
            return model
        quick = get_setting(network, "fast_build", True)
        with quick_steps(model, network) if quick else contextlib.nullcontext():
            model.build(network, progress=progress)
    if dtype != "float64":
        for obj, built in model.params.items():
            if isinstance(built, BuiltEnsemble | BuiltConnection):
                model.params[obj] = _rounded(built, "float32")
    return model
