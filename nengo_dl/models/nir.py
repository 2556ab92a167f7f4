"""NIR's neurons by Euler steps: they fire at ``v > 1``, once a step, and reset to 0."""

from nengo.exceptions import ValidationError
from nengo.neurons import NeuronType

from nengo_dl.expr import Expr, apply, log1p, minimum
from nengo_dl.models import spikes, whole_steps
from nengo_dl.models.chips import ChipForm
from nengo_dl.models.definition import Constants, NeuronModel


def integrator(c: Constants, J: Expr, voltage: Expr) -> dict[str, Expr]:
    """``v' = J``."""
    return spikes.fire(voltage + J * c.dt, c.amplitude / c.dt)


def _fraction(c: Constants) -> Expr:
    """Training could make ``tau_rc`` shorter than a step, which would overshoot."""
    return minimum(c.dt / c.tau_rc, 1)


def leaky(c: Constants, J: Expr, voltage: Expr) -> dict[str, Expr]:
    """``tau_rc v' = J - v``."""
    v = apply("accumulate", voltage, (J - voltage) * _fraction(c))
    return spikes.fire(v, c.amplitude / c.dt)


def effective_tau(c: Constants) -> Expr:
    """The time constant of the exponential that the Euler steps lie on."""
    return -c.dt / log1p(-minimum(c.dt / c.tau_rc, 1 - 1e-12))


def leaky_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """The staircase that ``leaky`` gives."""
    return whole_steps.leaky_rate(c, J, effective_tau(c), 0)


def _check_dt(neuron_type: NeuronType, dt: float) -> None:
    if abs(dt - neuron_type.dt) > 1e-6 * dt:
        raise ValidationError(
            f"expected a simulator with dt={neuron_type.dt}, got dt={dt}. This type's "
            "rates depend on the step: give both the same dt.",
            attr="dt",
            obj=neuron_type,
        )


IF = NeuronModel(
    "NirIF",
    integrator,
    whole_steps.integrator_rate,
    spiking=True,
    check=_check_dt,
    chips=ChipForm(leaks=False),
)
LIF = NeuronModel(
    "NirLIF",
    leaky,
    leaky_rate,
    spiking=True,
    time_constants={"voltage": "tau_rc"},
    tunable=True,
    check=_check_dt,
    chips=ChipForm(leaks=True),
)
