"""Settings that a network carries for the simulator."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """What a simulator read from its network when it was made."""

    dtype: str = "float32"
    stateful: bool = True
    inference_only: bool = False
    lif_smoothing: float | None = None
    learning_phase: bool | None = None
    use_loop: bool = True
    surrogate: Any = False
    checkpoint_steps: int | bool | None = None
