"""A simulator's ``predict``, ``compile``, ``fit`` and ``evaluate``."""

from nengo_dl.training.trainer import Trainer

__all__ = ["Trainer"]
