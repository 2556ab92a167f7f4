"""
One function per kind of NIR node, which builds it from Nengo objects.

Each takes the NIR node and a ``Site``, and gives the object that has the output, and
its shape. Values are flat, in NIR's order. Dynamics take Euler steps, with no delay.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import nengo
import numpy as np
from nengo.ensemble import Neurons
from numpy.typing import ArrayLike

from nengo_dl._support.marks import internal_node
from nengo_dl.nir_neurons import NirIF, NirLIF
from nengo_dl.synapses import Delay

if TYPE_CHECKING:
    from nir import NIRNode

MAX_DELAY_STEPS = 100_000
Shape = tuple[int, ...]
Outlet: TypeAlias = nengo.Node | Neurons
Built = tuple[Outlet, Shape]


@dataclass(frozen=True)
class Site:
    """
    A node's summed input ``x``, and a list for the connections to train.

    If ``batched``, the graph's shapes have a first axis that ``shape`` is without.
    """

    x: nengo.Node
    shape: Shape
    dt: float
    label: str
    trainable: list[nengo.Connection]
    batched: bool

    @property
    def size(self) -> int:
        """The number of inputs."""
        return math.prod(self.shape)

    def each(self, node: "NIRNode", name: str) -> np.ndarray:
        """A parameter of ``node``, with one value per input."""
        value = _finite(node, name, typed=True)
        if self.batched and value.ndim > len(self.shape) and (value == value[0]).all():
            value = value[0]
        if value.size != self.size:
            try:
                value = np.broadcast_to(value, self.shape)
            except ValueError:
                message = f"{name} has shape {value.shape}, and its input {self.shape}"
                raise ValueError(message) from None
        return value.ravel()

    def node(self, size: int | None = None) -> nengo.Node:
        """A new node that sums, by default of the input's size."""
        return nengo.Node(size_in=size or self.size, label=self.label)


def as_typed(value: ArrayLike) -> np.ndarray:
    """
    In float64, with a float32 read as the shortest decimal that it stands for.

    Else a ``tau`` of 0.002 would not be exactly two steps of 0.001, nor ``r * dt`` 1.
    """
    array = np.asarray(value)
    if array.dtype != np.float32:
        return array.astype(float)
    distinct, places = np.unique(array, return_inverse=True)
    return distinct.astype(str).astype(float)[places].reshape(array.shape)


def _finite(node: "NIRNode", name: str, typed: bool = False) -> np.ndarray:
    value = getattr(node, name)
    value = as_typed(value) if typed else np.asarray(value, float)
    if not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite, and has NaN or infinity")
    return value


def _connect(
    pre: Outlet | nengo.base.ObjView,
    post: Outlet | nengo.base.ObjView,
    transform: np.ndarray | nengo.Convolution | None = None,
) -> nengo.Connection:
    return nengo.Connection(pre, post, transform=transform, synapse=None)


def _constant(values: np.ndarray, post: nengo.Node) -> nengo.Connection:
    return _connect(internal_node([1.0], "bias"), post, values.reshape(-1, 1))


def connect_late(node: "NIRNode", site: Site, pre: Outlet, post: nengo.Node) -> None:
    """Bring the last step's output of ``node``: at first, that of its initial state."""
    leaks = hasattr(node, "v_leak") and not hasattr(node, "v_threshold")
    if leaks and (rest := site.each(node, "v_leak")).any():
        _connect(pre, pre := site.node())
        _constant(-rest, pre)
        _constant(rest, post)
    nengo.Connection(pre, post, synapse=0)


def _same(node: "NIRNode", site: Site) -> Built:
    return site.x, site.shape


def _flatten(node: "NIRNode", site: Site) -> Built:
    shape, start, end = site.shape, int(node.start_dim), int(node.end_dim)
    start, end = (axis - (site.batched and axis > 0) for axis in (start, end))
    start, end = min(start, len(shape) - 1), end % len(shape) + 1
    return site.x, (*shape[:start], math.prod(shape[start:end]), *shape[end:])


def _scale(node: "NIRNode", site: Site) -> Built:
    _connect(site.x, y := site.node(), site.each(node, "scale"))
    return y, site.shape


def _affine(node: "NIRNode", site: Site) -> Built:
    weight = _finite(node, "weight")
    if math.prod(weight.shape[:-2]) != 1 or weight.shape[-1] != site.size:
        raise ValueError(
            f"expected a matrix for {site.size} inputs, got {weight.shape}"
        )
    y = site.node(size := weight.shape[-2])
    site.trainable.append(_connect(site.x, y, weight.reshape(size, -1)))
    if getattr(node, "bias", None) is not None:
        site.trainable.append(
            _constant(np.broadcast_to(_finite(node, "bias"), size), y)
        )
    return y, (size,)


def _axes(value: ArrayLike, ndim: int) -> np.ndarray:
    return np.broadcast_to(np.asarray(value, int), ndim)


def _convolve(
    site: Site, weight: np.ndarray, groups: int, stride: ArrayLike, padding: ArrayLike
) -> tuple[nengo.Connection, Shape]:
    ndim, size = weight.ndim - 2, np.array(weight.shape[2:])
    shape = site.shape[-ndim - 1 :]
    if len(shape) <= ndim or math.prod(shape) != site.size:
        raise ValueError(f"expected channels and {ndim} more axes, got {site.shape}")
    if shape[0] != weight.shape[1] * groups:
        raise ValueError(f"expected {weight.shape[1] * groups} channels, got {shape}")
    total = 2 * _axes(padding, ndim) if not isinstance(padding, str) else size - 1
    total = total * (not isinstance(padding, str) or padding == "same")
    x = site.x
    if total.any():
        edges = [(0, 0), *((n // 2, n - n // 2) for n in total)]
        inside = np.pad(np.ones(shape, bool), edges)
        x, shape = site.node(inside.size), inside.shape
        _connect(site.x, x[np.flatnonzero(inside)])
    conv = nengo.Convolution(
        len(weight),
        shape,
        kernel_size=tuple(size.tolist()),
        strides=tuple(_axes(stride, ndim).tolist()),
        channels_last=False,
        init=np.moveaxis(weight, (0, 1), (-1, -2)),
        groups=groups,
    )
    return _connect(x, site.node(conv.size_out), conv), conv.output_shape.shape


def _convolution(node: "NIRNode", site: Site) -> Built:
    dense = _finite(node, "weight")
    dilation = _axes(node.dilation, dense.ndim - 2)
    weight = np.zeros(
        (*dense.shape[:2], *(np.subtract(dense.shape[2:], 1) * dilation + 1))
    )
    weight[(slice(None),) * 2 + tuple(slice(None, None, n) for n in dilation)] = dense
    conn, shape = _convolve(site, weight, int(node.groups), node.stride, node.padding)
    # Training would fill in the zeros of a dilated kernel.
    site.trainable.extend([conn] if weight.shape == dense.shape else [])
    if node.bias is not None:
        bias = site.node(shape[0])
        site.trainable.append(_constant(_finite(node, "bias"), bias))
        _connect(bias[np.repeat(np.arange(shape[0]), math.prod(shape[1:]))], conn.post)
    return conn.post, shape


def _pool(node: "NIRNode", site: Site) -> Built:
    size, channels = _axes(node.kernel_size, 2), math.prod(site.shape[:-2])
    area = size.prod() if type(node).__name__ == "AvgPool2d" else 1
    weight = np.full((channels, 1, *size), 1 / area)
    conn, shape = _convolve(site, weight, channels, node.stride, node.padding)
    return conn.post, shape


def delay_steps(node: "NIRNode", dt: float) -> np.ndarray:
    """The delays of a Delay node in steps."""
    steps = _finite(node, "delay", typed=True) / dt
    whole = np.round(steps)
    in_range = 0 <= whole.min() <= whole.max() <= MAX_DELAY_STEPS
    if not in_range or (abs(steps - whole) > 1e-3).any():
        raise ValueError(
            f"expected delays of 0 to {MAX_DELAY_STEPS} whole steps of dt={dt}, got "
            f"{steps.min():g} to {steps.max():g} steps. Pass a dt that divides them"
        )
    return whole.astype(int)


def _delay(node: "NIRNode", site: Site) -> Built:
    site.each(node, "delay")
    steps, y = np.resize(delay_steps(node, site.dt), site.size), site.node()
    if (now := np.flatnonzero(steps == 0)).size:
        _connect(site.x[now], y[now])
    if (late := np.flatnonzero(steps)).size:
        seconds = steps[late] * site.dt
        delay = Delay(seconds if np.ptp(seconds) else seconds[0])
        nengo.Connection(site.x[late], y[late], synapse=delay)
    return y, site.shape


def _tau(node: "NIRNode", name: str, site: Site) -> np.ndarray:
    tau = site.each(node, name)
    if tau.min() < site.dt * (1 - 1e-6):
        raise ValueError(
            f"expected {name} of at least dt={site.dt}, got {tau.min():g}. Pass the dt "
            "that the graph was written for"
        )
    return tau


def _accumulate(
    x: nengo.Node, site: Site, gain: np.ndarray, keep: np.ndarray | None
) -> nengo.Node:
    """``y = keep * y + gain * x``. A synapse would be a step late."""
    _connect(x, y := site.node(), gain)
    nengo.Connection(y, y, transform=keep, synapse=0)
    return y


def _integrator(node: "NIRNode", site: Site) -> Built:
    return _accumulate(site.x, site, site.dt * site.each(node, "r"), None), site.shape


def _membrane(node: "NIRNode", site: Site) -> tuple[nengo.Node, np.ndarray]:
    """What drives the membrane, after the synapse if there is one, and its tau."""
    if not hasattr(node, "tau_syn"):
        return site.x, _tau(node, "tau", site)
    share = site.dt / _tau(node, "tau_syn", site)
    current = _accumulate(site.x, site, share * site.each(node, "w_in"), 1 - share)
    return current, _tau(node, "tau_mem", site)


def _leaky(node: "NIRNode", site: Site) -> Built:
    x, tau = _membrane(node, site)
    gain, rest = site.dt / tau * site.each(node, "r"), site.each(node, "v_leak")
    y = _accumulate(x, site, gain, 1 - site.dt / tau)
    if rest.any():
        _connect(y, y := site.node())
        _constant(rest, y)
    return y, site.shape


def _neurons(
    x: nengo.Node,
    site: Site,
    neuron_type: NirIF | NirLIF,
    gain: np.ndarray,
    bias: np.ndarray,
) -> Built:
    ensemble = nengo.Ensemble(
        site.size, 1, gain=gain, bias=bias, neuron_type=neuron_type, label=site.label
    )
    _connect(x, ensemble.neurons)
    return ensemble.neurons, site.shape


def _past_rounding(span: np.ndarray) -> np.ndarray:
    """
    Whole numbers made a little larger, so that reaching one is not passing it.

    Ten tenths can add up to more than 1. The margin is above the rounding of such a sum
    in single precision, and below the next whole number. Powers of two need none.
    """
    inexact = (span == np.rint(span)) & (np.frexp(span)[0] != 0.5)
    return span + inexact * np.minimum(0.5, span * np.maximum(span, 64) * 2.0**-23)


def _spiking(node: "NIRNode", site: Site) -> Built:
    """Voltages are shifted and scaled, so that the reset is 0 and the threshold 1."""
    reset = site.each(node, "v_reset")
    span = site.each(node, "v_threshold") - reset
    if span.min() <= 0:
        raise ValueError("expected v_threshold above v_reset")
    span = _past_rounding(span)
    gain, leaks = site.each(node, "r") / span, hasattr(node, "v_leak")
    rest = ((site.each(node, "v_leak") if leaks else 0) - reset) / span
    common = site.dt, site.dt, {"voltage": rest}  # A spike's area is one step.
    if not leaks:
        return _neurons(site.x, site, NirIF(*common), gain, 0 * rest)
    x, tau = _membrane(node, site)
    return _neurons(
        x, site, NirLIF(tau if np.ptp(tau) else tau[0], *common), gain, rest
    )


def _threshold(node: "NIRNode", site: Site) -> Built:
    """A neuron whose time constant is one step has no memory."""
    forgetful = NirLIF(site.dt, amplitude=site.dt, dt=site.dt)
    bias = 1 - site.each(node, "threshold")
    return _neurons(site.x, site, forgetful, np.ones(site.size), bias)


BUILDERS: dict[str, Callable[["NIRNode", Site], Built]] = {
    "Affine": _affine,
    "AvgPool2d": _pool,
    "Conv1d": _convolution,
    "Conv2d": _convolution,
    "CubaLI": _leaky,
    "CubaLIF": _spiking,
    "Delay": _delay,
    "Flatten": _flatten,
    "I": _integrator,
    "IF": _spiking,
    "Identity": _same,
    "Input": _same,
    "LI": _leaky,
    "LIF": _spiking,
    "Linear": _affine,
    "Output": _same,
    "Scale": _scale,
    "SumPool2d": _pool,
    "Threshold": _threshold,
}

#: The kinds whose output depends on their present input alone.
STATELESS = BUILDERS.keys() - {"CubaLI", "CubaLIF", "Delay", "I", "IF", "LI", "LIF"}
