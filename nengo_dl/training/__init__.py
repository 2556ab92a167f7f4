"""A simulator's ``predict``, ``compile``, ``fit`` and ``evaluate``."""
