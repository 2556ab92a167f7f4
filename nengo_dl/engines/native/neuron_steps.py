"""Instructions for neurons."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nengo_dl.engines.native import neuron_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.compiling import Kernel
from nengo_dl.engines.native.map_steps import (
    accumulate,
    constant_part,
    locate,
    variable_part,
)
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group, Terms

# The largest dt / tau_rc at which the series of `quick_lif` are exact.
_QUICK_RATIO = 0.06


@dataclass
class _Population:
    """A group of neurons, and where its current is."""

    asm: Assembler
    group: Group
    constants: dict[str, float]
    size: int
    current: int
    bias: int

    def emit(
        self,
        kernel: Kernel,
        *constants: str | float,
        state: tuple[str | int, ...] = (),
        each: int = 0,
        output: int | None = None,
    ) -> None:
        """Add a kernel; constants and state go by name, or as a number or an offset."""
        asm, outputs = self.asm, self.group.outputs
        values = [self.constants[c] if isinstance(c, str) else c for c in constants]
        places = [asm.offset(outputs[s]) if isinstance(s, str) else s for s in state]
        output = asm.offset(outputs["output"]) if output is None else output
        packed = asm.constant([asm.dt, *values])
        n_parts, itemsize = asm.n_parts(8 * self.size), np.dtype(asm.dtype).itemsize
        length = -(-self.size // (n_parts * asm.lanes)) * asm.lanes
        for start in (i * length for i in asm.side_by_side(n_parts)):
            asm.emit(
                kernel,
                min(length, self.size - start),
                self.current + start,
                self.bias + start * itemsize,
                output + start,
                packed,
                each + start * (4 if kernel is kernels.draw else itemsize),
                *(place + start for place in places),
            )

    def taus(self) -> int:
        """Each neuron's ``tau_rc``."""
        asm, members = self.asm, self.group.members
        taus = [
            np.exp(asm.value(m.log_tau)[0]) if m.log_tau else self.constants["tau_rc"]
            for m in members
        ]
        each = np.repeat(taus, [member.size for member in members])
        return asm.constant(np.pad(each, (0, asm.lanes), constant_values=1))

    def draw(self) -> None:
        """Put a uniform number in each neuron's output."""
        streams = [m.stream + np.arange(m.size) for m in self.group.members]
        self.emit(kernels.draw, each=self.asm.indices(np.concatenate(streams)))


def _lif(p: _Population) -> None:
    constants = "amplitude", "tau_ref", "min_voltage"
    state = "voltage", "refractory_time"
    tau, start = p.constants.get("tau_rc", 0), p.group.outputs["voltage"].initial
    below = start is not None and start.max() <= 1
    if p.asm.dtype == "float32" and p.asm.dt <= _QUICK_RATIO * tau and below:
        p.emit(kernels.quick_lif, *constants, tau, state=state)
    else:
        p.emit(kernels.lif, *constants, state=state, each=p.taus())


def _lif_rate(p: _Population) -> None:
    p.emit(kernels.lif_rate, "amplitude", "tau_ref", each=p.taus())


def _adaptive(base: Callable[[_Population], None]) -> Callable[[_Population], None]:
    def emit(p: _Population) -> None:
        reduced = p.asm.reserve(p.size)
        p.emit(kernels.subtract_adaptation, state=("adaptation",), output=reduced)
        p.current = reduced
        base(p)
        p.emit(kernels.adapt, "tau_n", "inc_n", state=("adaptation",))

    return emit


def _integrate(
    slope: str | float, leaky: bool = False
) -> Callable[[_Population], None]:
    return lambda p: p.emit(
        kernels.spiking_rectified, "amplitude", slope, leaky, state=("voltage",)
    )


def _stochastic(p: _Population) -> None:
    p.draw()
    p.emit(kernels.stochastic, "amplitude", "negative")


def _poisson(p: _Population) -> None:
    p.draw()
    p.emit(kernels.poisson, "amplitude", state=(p.asm.reserve(p.size),))


def _izhikevich(p: _Population) -> None:
    constants = ("tau_recovery", "coupling", "reset_voltage", "reset_recovery")
    p.emit(kernels.izhikevich, *constants, state=("voltage", "recovery"))


_MODELS: dict[str, Callable[[_Population], None]] = {
    "RectifiedLinear": lambda p: p.emit(kernels.rectified, "amplitude", 0),
    "LeakyReLU": lambda p: p.emit(kernels.rectified, "amplitude", "negative_slope"),
    "SpikingRectifiedLinear": _integrate(0),
    "SpikingLeakyReLU": _integrate("negative_slope", leaky=True),
    "RegularSpiking": _integrate(1),
    "Sigmoid": lambda p: p.emit(kernels.sigmoid, "tau_ref"),
    "Tanh": lambda p: p.emit(kernels.tanh, "tau_ref"),
    "LIFRate": _lif_rate,
    "SoftLIFRate": lambda p: p.emit(
        kernels.soft_lif_rate, "amplitude", "tau_ref", "sigma", each=p.taus()
    ),
    "LIF": _lif,
    "AdaptiveLIFRate": _adaptive(_lif_rate),
    "AdaptiveLIF": _adaptive(_lif),
    "Izhikevich": _izhikevich,
    "StochasticSpiking": _stochastic,
    "PoissonSpiking": _poisson,
}


def _fills_the_end(terms: Terms, size: int) -> bool:
    """Whether terms copy their whole buffer to the last rows of a map."""
    index = np.arange(len(terms.rows))
    return (
        terms.buffer is not None
        and terms.buffer.size == len(index)
        and terms.factors.size == 0
        and np.array_equal(terms.columns, index)
        and np.array_equal(terms.rows, index + size - len(index))
    )


def place_currents(asm: Assembler) -> None:
    """
    Have encoders write straight into the currents, where nothing else reads them.

    Other inputs are then added in place. The rows before those of the encoders are of
    neurons with no input, and stay zero.
    """
    plan = asm.plan
    groups = (*plan.groups, *plan.updates)
    maps = [value for group in groups for value in group.inputs.values()]
    maps += [readout.value for readout in plan.readouts]
    readers = Counter(terms.buffer for value in maps for terms in value.terms)
    products = {g.outputs["y"] for g in groups if isinstance(g.kind, kinds.Matmul)}
    for group in (g for g in groups if isinstance(g.kind, kinds.Neurons)):
        J = variable_part(group.inputs["J"])
        start = min((terms.rows[0] for terms in J.terms), default=0)
        for terms in J.terms:
            own = terms.buffer in products and readers[terms.buffer] == 1
            if own and terms.rows[0] == start and _fills_the_end(terms, J.size):
                assert terms.buffer is not None
                offset = asm.reserve(J.size)
                asm.place(terms.buffer, offset + int(start))
                asm.currents[group] = offset, [t for t in J.terms if t is not terms]
                break


def neurons(asm: Assembler, group: Group) -> None:
    """Neurons, which add their bias themselves to save a pass over the currents."""
    kind, J = group.kind, group.inputs["J"]
    assert isinstance(kind, kinds.Neurons)
    if group in asm.currents:
        current, others = asm.currents[group]
        accumulate(asm, others, current)
    else:
        current = locate(asm, variable_part(J))
    bias = asm.constant(constant_part(asm, J))
    _MODELS[kind.model](
        _Population(asm, group, dict(kind.constants), J.size, current, bias)
    )
