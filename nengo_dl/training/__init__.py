"""The Keras-style methods of a simulator: ``predict``, ``compile``, ``fit``, ``evaluate``."""

from nengo_dl.training.trainer import Trainer

__all__ = ["Trainer"]
