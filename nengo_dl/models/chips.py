"""What NIR and Loihi make of a neuron type. Each definition carries its own form."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ChipForm:
    """
    The integrate-and-fire neuron nearest to a type, or to ``RegularSpiking`` of a rate.

    Parameters
    ----------
    leaks
        Whether NIR calls it ``LIF``, with the type's ``tau_rc``, or else ``IF``.
    nir_lacks
        What NIR's neuron lacks, besides a refractory period. With nothing here, the
        type takes NIR's own Euler steps.
    on_loihi
        Whether nengo-loihi puts the type on the chip.
    as_on_loihi
        Whether the chip then runs it exactly as it is simulated here.
    bursts
        Whether it can fire more than once in a step.
    """

    leaks: bool
    nir_lacks: tuple[str, ...] = ()
    on_loihi: bool = False
    as_on_loihi: bool = False
    bursts: bool = False


#: The chip's neurons fire on the step, as NIR's do, but their voltage has a floor.
FLOOR = ("lowest voltage",)
