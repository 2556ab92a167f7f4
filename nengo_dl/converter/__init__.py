"""Turns a Keras model into a Nengo network, spiking if you like."""

from nengo_dl.converter import layers  # noqa: F401 (registers the built-in converters)
from nengo_dl.converter.base import LayerConverter
from nengo_dl.converter.calibration import Calibration
from nengo_dl.converter.core import Converter
from nengo_dl.converter.diagnosis import Diagnosis

__all__ = ["Calibration", "Converter", "Diagnosis", "LayerConverter"]
