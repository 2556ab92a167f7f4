"""From Nengo's spikes, whose area is the amplitude, to counts of spikes."""

import numpy as np
from nengo.builder import Builder, Model, Signal
from nengo.builder.operator import ElementwiseInc, Reset
from nengo.params import IntParam, NumberParam
from nengo.transforms import Transform


class SpikeCounts(Transform):
    """Multiplies by ``dt / amplitude``, with the ``dt`` of the simulator at hand."""

    size = IntParam("size", low=1)
    amplitude = NumberParam("amplitude")

    def __init__(self, size: int, amplitude: float = 1) -> None:
        super().__init__()
        self.size, self.amplitude = size, amplitude

    @property
    def size_in(self) -> int:
        """The number of neurons."""
        return self.size

    size_out = size_in


@Builder.register(SpikeCounts)
def _build(
    model: Model, transform: SpikeCounts, x: Signal, **unused: object
) -> tuple[Signal, None]:
    factor = Signal(np.array(model.dt / transform.amplitude, x.dtype), readonly=True)
    counts = Signal(shape=transform.size, name=f"{transform}.counts")
    model.add_op(Reset(counts))
    model.add_op(ElementwiseInc(factor, x, counts))
    return counts, None
