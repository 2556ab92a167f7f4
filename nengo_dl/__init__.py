"""Compiles a Nengo network, to simulate it fast, train it with Keras and deploy it."""

import importlib
from typing import Any

from nengo_dl import version
from nengo_dl._support import keras_names
from nengo_dl.simulator import Simulator

__version__ = version.version
__copyright__ = version.copyright
__license__ = "MIT"

# These are imported on first use, so that a plain simulation never waits for Keras.
_HOMES = {
    "Converter": "converter",
    "Delay": "synapses",
    "Layer": "tensor_node",
    "LeakyReLU": "neurons",
    "NetworkLayer": "network_layer",
    "NirIF": "nir_neurons",
    "NirLIF": "nir_neurons",
    "PerChannel": "varied",
    "PerNeuron": "varied",
    "PoissonInput": "processes",
    "Projection": "projections",
    "STDP": "projections",
    "SoftLIFRate": "neurons",
    "SpikingLeakyReLU": "neurons",
    "TensorNode": "tensor_node",
    "configure_settings": "config",
    "from_nir": "deploy",
    "register_kernel": "models.registry",
    "sweep": "sweeps",
    "tensor_layer": "tensor_node",
}
_MODULES = (
    "callbacks",
    "config",
    "converter",
    "dists",
    "graph_optimizer",
    "losses",
    "networks",
    "neuron_builders",
    "neurons",
    "simulator",
    "sweeps",
    "spike_data",
    "tensor_graph",
    "tensor_node",
    "utils",
)
__all__ = ["Simulator", *_HOMES]

keras_names.register_with_keras()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"nengo_dl.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"nengo_dl.{name}")
    raise AttributeError(f"module 'nengo_dl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
