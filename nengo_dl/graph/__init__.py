"""The insides of ``TensorGraph``: its arguments, its saved state, and its calls."""
