"""
The kinds of work that a plan is made of.

Units of equal kind run as one ``Group``, whose inputs and outputs are those of its
members laid end to end. Each docstring names them: inputs before the arrow, outputs
after it, and a star on the outputs that are state.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from nengo.builder import Operator, Signal

from nengo_dl.models import Dynamics, NeuronModel
from nengo_dl.plan.circuit import Parameter


@dataclass(frozen=True)
class Kind:
    """What a group computes."""


@dataclass(frozen=True)
class Clock(Kind):
    """``-> step, time``: the number of this step, from 1, and that times ``dt``."""


@dataclass(frozen=True)
class Sum(Kind):
    """``x -> y``, unchanged: a sum that is worth computing once for many readers."""


@dataclass(frozen=True)
class Hold(Kind):
    """``x -> y*``, unchanged: keeps a value for the next step."""


@dataclass(frozen=True)
class Multiply(Kind):
    """``a, b -> y``: the elementwise product of two changing values."""


@dataclass(frozen=True)
class Matmul(Kind):
    """
    ``x -> y``: each member, a ``Block``, multiplies its part of ``x`` by its matrix.

    Members differ in shape; equal shapes are neighbours. ``role`` is ``"encode"``
    (the output is neurons' current), ``"decode"`` (the input is neurons' output) or
    ``"transform"``.
    """

    role: str


@dataclass(frozen=True, eq=False)
class Block:
    """The whole of ``parameter``, seen as a matrix."""

    parameter: Parameter
    rows: int
    columns: int


@dataclass(frozen=True)
class Product(Kind):
    """``matrix, x -> y``: each member's changing matrix (row-major) times its ``x``."""

    rows: int
    columns: int


@dataclass(frozen=True)
class Plastic(Kind):
    """
    ``left0, right0, decay0, left1, ... -> weights*``: a matrix under learning rules.

    ``W += sum(outer(left_i, right_i) + decay_i[:, None] * W)`` for each member. There
    is one entry of ``decays`` per rule; where it is false, that input is absent. At
    most one is true. In float32 there is also ``weights.residual*``.
    """

    rows: int
    columns: int
    decays: tuple[bool, ...]


@dataclass(frozen=True)
class LeastSquares(Kind):
    """
    ``x -> gain, inverse*``: recursive least squares, with ``inverse`` = P row-major.

    ``gain = P x / (1 + x . P x)``, then ``P -= outer(P x, gain)``, for each member. In
    float32 there is also ``inverse.residual*``.
    """

    size: int


@dataclass(frozen=True, eq=False)
class Convolve(Kind):
    """
    ``x -> y``: one ``ConvInc`` or ``ConvTransposeInc``, whose kernel is ``kernel``.

    ``operator.conv`` has the shapes, strides, padding, groups and channel order.
    """

    operator: Operator
    kernel: Parameter

    __eq__, __hash__ = object.__eq__, object.__hash__


@dataclass(frozen=True)
class Elementwise(Kind):
    """
    Elements that do not affect each other. Members are ``Population``.

    The results of ``dynamics`` are the outputs. Its variables are the inputs, and those
    outputs that are state, before the step. Its constants are the members'.
    """

    dynamics: Dynamics


@dataclass(frozen=True)
class Neurons(Elementwise):
    """
    ``J -> output`` and one starred output per state variable, under Nengo's name.

    ``model`` is the definition behind built-in dynamics. A rates-to-spikes wrapper is
    two groups: its base type, and then ``RegularSpiking`` or its kin on the rates.
    """

    model: NeuronModel | None = None


@dataclass(frozen=True, eq=False)
class Population:
    """
    The elements of one object, and each constant as one value or as one for each.

    ``stream`` is the first one's number for noise. Each of ``tuned`` is the constant
    that is named for its attribute, and can be trained.
    """

    size: int
    constants: Mapping[str, float | np.ndarray] = field(default_factory=dict)
    stream: int = 0
    tuned: tuple[Parameter, ...] = ()


@dataclass(frozen=True)
class Filter(Kind):
    """
    ``u -> y*, x0*, x1*, ...``: linear filters. Members are ``System``.

    Order 0 has no ``x``: ``y = C y + D u``, which covers lowpass filters and delays.
    Otherwise ``y = C x + D u``, then ``x = A x + B u``. If ``tuned``, the members are
    ``Lowpass`` (order 0) or ``Alpha`` (order 2) with coefficients that follow from
    the constant of that name, which is the logarithm of ``tau``. If ``slow``, each
    ``x``, or at order 0 ``y``, has a residual: see ``plan.precision``.
    """

    order: int
    tuned: str = ""
    slow: bool = False


@dataclass(frozen=True, eq=False)
class System:
    """
    One synapse on ``size`` elements, discretised. ``C`` has at least one entry.

    ``tuned`` is as in `Population`. ``own`` has constants that differ by element.
    """

    size: int
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: float
    tuned: tuple[Parameter, ...] = ()
    dt: float = 0.0
    own: Mapping[str, np.ndarray] = field(default_factory=dict)

    def matrix(self, slow: bool = False) -> np.ndarray:
        """``[[A, B], [C, D]]``; if ``slow``, ``A - I`` gives the change of ``x``."""
        change = self.A - slow * np.eye(len(self.A))
        top = np.column_stack([change, self.B]).reshape(len(self.A), len(self.C) + 1)
        return np.vstack([top, [*self.C, self.D]])

    @property
    def constants(self) -> dict[str, float | np.ndarray]:
        """``dt``, ``own``, and the entries of ``matrix`` by row and column."""
        entries = {f"{i},{j}": float(x) for (i, j), x in np.ndenumerate(self.matrix())}
        return {**entries, **self.own, "dt": self.dt}


@dataclass(frozen=True)
class Taps(Kind):
    """
    ``u -> y*, history*``: a finite impulse response, ``y = taps . history``.

    ``history`` is (elements, taps), newest first, and takes in ``u`` beforehand.
    """

    taps: tuple[float, ...]


@dataclass(frozen=True)
class Delay(Kind):
    """
    ``u -> y*, history*``: each member's ``size`` values, as they were ``lags`` ago.

    There is one lag, in steps, or one for each value. A member's ``history`` is a ring
    of ``length`` rows: step ``t`` first writes ``u`` to row ``t % length``.
    """

    size: int
    lags: tuple[int, ...]

    @property
    def length(self) -> int:
        """The rows of a ring."""
        return max(self.lags) + 1


@dataclass(frozen=True, eq=False)
class Synapses:
    """
    ``y[rows[k]] += weight[k] * x[columns[k]]``, ``delays[k]`` steps later.

    ``x`` has ``width`` values and ``y`` has ``height``. The weights are ``parameter``,
    or those ``entries`` of it; plastic ones are state instead. No delay is above
    ``longest``. Delays that can be trained are the parameter ``timing``, and then
    ``delays`` is empty: ``plan.events.settled`` gives the synapses for its value.
    """

    height: int
    width: int
    rows: np.ndarray
    columns: np.ndarray
    delays: np.ndarray
    parameter: Parameter | None
    entries: np.ndarray | None = None
    longest: int = 0
    timing: Parameter | None = None


@dataclass(frozen=True, eq=False)
class Synaptic(Kind):
    """Work that follows the spikes in ``x``. The one member is ``Synapses``."""

    __eq__, __hash__ = object.__eq__, object.__hash__


@dataclass(frozen=True, eq=False)
class Scatter(Synaptic):
    """``x -> y``: synapses with no delay."""


@dataclass(frozen=True, eq=False)
class Queue(Synaptic):
    """
    ``x -> y*, queue*``: an update, for synapses with delays of one step or more.

    ``queue`` is a ring of ``longest`` rows. Step ``t`` adds each synapse's term to row
    ``(t + delay - 1) % longest``, and then moves row ``t % longest`` to ``y``.
    """


@dataclass(frozen=True, eq=False)
class Arrive(Synaptic):
    """
    ``x -> y``: plastic synapses, with the weights that spikes find when they arrive.

    It also reads ``weights`` and ``history`` of the ``PairRule`` that has its member.
    If no delay is 0, there is no ``x``.
    """


@dataclass(frozen=True, eq=False)
class PairRule(Synaptic):
    """
    ``x, post, reward -> weights*, history*, pre_trace*, post_trace*``: STDP, an update.

    ``history`` and ``pre_trace`` are rings of ``longest + 1`` rows over the sources, as
    in ``Delay``. In a step, a trace is multiplied by its ``decay``, and gains ``count``
    times its input. Arrivals depress before the targets' spikes count and potentiate.
    There may also be ``weights.residual*``, which is yet to be added.
    """

    pre_decay: float
    post_decay: float
    pre_count: float
    post_count: float
    a_plus: float
    a_minus: float
    w_min: float
    w_max: float


@dataclass(frozen=True, eq=False)
class Call(Kind):
    """
    ``in0, in1, ... -> out0, out1, ...``: one operator that the planner cannot see into.

    Input ``i`` is the flat value of ``reads[i]``, and output ``i`` the new value of
    ``writes[i]``. A signal that the operator increments or carries over is in both.
    The circuit's ``step`` and ``time`` are in neither: the caller knows them.
    The members are the circuit's operators: this one, or those merged into it.
    """

    operator: Operator
    reads: tuple[Signal, ...]
    writes: tuple[Signal, ...]

    __eq__, __hash__ = object.__eq__, object.__hash__


@dataclass(frozen=True, eq=False)
class Compiled(Call):
    """A call to a TensorNode's function, or to a kernel that a user registered."""


@dataclass(frozen=True, eq=False)
class Host(Call):
    """A call to Python, through ``Hosts.call``. Such calls keep Nengo's order."""


@dataclass(frozen=True, eq=False)
class Noise(Call):
    """A process with no input, which ``Hosts.ahead`` runs many steps at a time."""


@dataclass(frozen=True)
class Mergeable(Kind):
    """Calls to neurons of one ``family``. In the plan, a group of them is one call."""

    call: type[Call]
    family: int
