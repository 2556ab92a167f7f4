"""
Letting Keras load our saved layers after a bare ``import nengo_dl``.

Keras finds a saved class only among those registered with it, but importing Keras takes
seconds that a plain simulation should not pay. So stand-ins are registered when, and
if, the program imports Keras. Each real class replaces its stand-in on first use.
"""

import importlib
from typing import Any

import wrapt

_CLASSES = {
    "FlatCall": "converter.wrapping",
    "NetworkLayer": "network_layer",
    "Regularize": "losses",
    "SimulatorModel": "training.model",
    "TensorGraph": "tensor_graph",
}


def _stand_in(name: str, module: str) -> type:
    def from_config(config: dict[str, Any]) -> Any:
        cls = getattr(importlib.import_module(f"nengo_dl.{module}"), name)
        return cls.from_config(config)

    return type(name, (), {"from_config": staticmethod(from_config)})


def nan_mse(y_true: Any, y_pred: Any) -> Any:
    """The stand-in for ``losses.nan_mse``."""
    return importlib.import_module("nengo_dl.losses").nan_mse(y_true, y_pred)


def _register(keras: Any) -> None:
    known = keras.saving.get_custom_objects()
    known.setdefault("nengo_dl>nan_mse", nan_mse)
    for name, module in _CLASSES.items():
        known.setdefault(f"nengo_dl>{name}", _stand_in(name, module))


def register_with_keras() -> None:
    """Register the stand-ins now if Keras is imported, or else as soon as it is."""
    wrapt.register_post_import_hook(_register, "keras")
