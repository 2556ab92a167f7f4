"""
Turns a wiring into a NIR graph.

NIR's spikes have height 1 and its neurons have no gain or bias, so the height, the
amplitude, the gain and the bias all go into the weights between populations.
"""

import math
import re
from collections.abc import Sequence

import nengo
import nir
import numpy as np
from nengo.exceptions import ValidationError
from nengo.synapses import Synapse
from nir import NIRNode
from numpy.typing import ArrayLike
from scipy import sparse

from nengo_dl.deploy import chains, convolutions
from nengo_dl.deploy.nir import images, limits, readers
from nengo_dl.deploy.nir.loops import Edge, reachable
from nengo_dl.deploy.nir.read import FORMAT_VERSION
from nengo_dl.deploy.wiring import (
    Link,
    LinkEnd,
    Wiring,
    has_neurons,
    is_by_channel,
    is_constant,
    owner,
    to_current,
)
from nengo_dl.plan.names import distinct_names, unused_name
from nengo_dl.synapses import Delay

MAX_WEIGHTS = 200_000_000
# In steps. In single precision, a neuron with this time constant does not leak.
_NO_LEAK = 1e9


def _size(unit: LinkEnd) -> int:
    if has_neurons(unit):
        return unit.n_neurons
    return unit.size_in if isinstance(unit, nengo.Probe) else unit.size_out


class GraphWriter:
    """
    Makes ``graph`` of ``units``. ``order`` has the places of each one's elements.

    If ``approximate``, a filter loses its delay of one step, and joins the neurons
    after it as a ``CubaLIF`` where it can. A named ``reader`` gets no other synapse,
    and its ``units`` are in their line's order.
    """

    def __init__(
        self,
        wiring: Wiring,
        units: Sequence[LinkEnd],
        reader: readers.Reader,
        dt: float,
        dtype: str,
        approximate: bool,
    ) -> None:
        self.wiring, self.reader, self.approximate = wiring, reader, approximate
        self.dt, self.step, self._weights = dt, reader.step or dt, 0
        self.dtype = "float64" if dtype == "float64" and not reader.title else "float32"
        self.nodes: dict[str, NIRNode] = {}
        self.edges: list[Edge] = []
        self.offsets: dict[LinkEnd, np.ndarray] = {}
        self.neurons = {
            unit: neuron
            for unit in filter(has_neurons, units)
            if (neuron := limits.nearest(unit.neuron_type, dt))
        }
        self.fused = {
            u: tau for u in self.neurons if (tau := self._fusable(u)) is not None
        }
        links = {u: self._links(u) for u in units if u not in wiring.inputs.values()}
        used = {owner(k.source) for group in links.values() for k in group}
        links = {u: k for u, k in links.items() if u in used or not is_constant(u)}
        by_link = {k: self._chain(k) for group in links.values() for k in group}
        fewest = 2 if reader.title else 1
        self.shapes = images.image_shapes(by_link, self.offsets, fewest)
        ports = {unit: name for name, unit in (wiring.inputs | wiring.probes).items()}
        units = [u for u in wiring.inputs.values() if u in used] + list(links)
        nodes = {unit: self._unit(unit, unit in ports) for unit in units}
        #: Each unit's name, as ``from_nir`` gives it.
        self.keys = _keys(nodes, ports)
        self.nodes |= {self.keys[unit]: node for unit, node in nodes.items()}
        for place, (unit, group) in enumerate(links.items()):
            entry = self._entry(unit)
            if reader.title:  # What comes round a loop is not there in the first step.
                group.sort(key=lambda link: owner(link.source) is not units[place])
            for i, link in enumerate(group):
                offset = self.offsets[unit] * (i == 0)
                self.edges.append((self._link(link, by_link[link], offset), entry))
        metadata: dict[str, object] = {
            "dt": self.step,
            "nengo_dl_format": FORMAT_VERSION,
        }
        if reader.title:
            metadata |= self._for_reader(self.keys[units[0]], self.keys[units[-1]])
        check = not reader.exponential  # Its neurons do not have their image's shape.
        self.graph = nir.NIRGraph(self.nodes, self.edges, metadata, type_check=check)

    def order(self, unit: LinkEnd) -> np.ndarray:
        """For each element of the unit's node, its place in Nengo's flat vector."""
        if unit in self.shapes:
            return convolutions.positions(self.shapes[unit])
        return np.arange(_size(unit))

    def _links(self, unit: LinkEnd) -> list[Link]:
        """The links into ``unit``, with constants taken out and put in ``offsets``."""
        links = self.wiring.into(unit)
        size = _size(unit)
        bias = self.wiring.biases.get(unit, np.zeros(size))
        offset = bias * self._current_scale(unit)
        for link in [k for k in links if k.source in self.wiring.nodes]:
            if (value := link.constant()) is not None:
                offset = offset + value
                links.remove(link)
        self.offsets[unit] = unit.output.ravel() if is_constant(unit) else offset
        if not links:  # Only an edge can bring a bias, and every node needs a way in.
            source = next(iter(self.wiring.inputs.values()))
            nothing = sparse.csr_matrix((size, source.size_out))
            target = unit.neurons if has_neurons(unit) else unit
            links = [Link(source, target, (nothing,), None, unit)]
        return links

    def _current_scale(self, unit: LinkEnd) -> np.ndarray:
        """What the weights take over from ``r`` and ``w_in``, for each element."""
        scale = np.ones(_size(unit))
        if unit not in self.neurons:
            return scale
        if self.reader.ignores_r:  # Such readers have one threshold for a layer.
            scale /= self.neurons[unit].threshold
        if (tau := self.neurons[unit].tau) is None:  # Right too where r is ignored.
            return scale * self.dt
        if self.reader.ignores_r:
            scale *= self.dt / tau * self.dt / self.fused.get(unit, self.dt)
        return scale

    def _chain(self, link: Link) -> chains.Chain:
        chain = list(link.chain)
        source, target = owner(link.source), owner(link.target)
        if source in self.neurons:
            height = np.full(source.n_neurons, self.neurons[source].amplitude / self.dt)
            chain.insert(0, sparse.diags(height, format="csr"))
        if target in self.neurons:
            scale = sparse.diags(self._current_scale(target), format="csr")
            chain.append(scale @ to_current(link.target))
        return chains.shortened(chain)

    def _fusable(self, unit: LinkEnd) -> np.ndarray | None:
        """The Euler time constant of the one filter into leaky neurons, if any."""
        synapses = {link.synapse for link in self.wiring.into(unit)}
        wanted = self.approximate and self.reader.has_cuba and len(synapses) == 1
        if not wanted or self.neurons[unit].tau is None:
            return None
        (synapse,) = synapses
        if synapse is None or type(synapse) is not nengo.Lowpass or not synapse.tau:
            return None
        return limits.euler_tau(synapse.tau, self.dt)

    def _add(self, node: NIRNode, after: str | None = None) -> str:
        key = unused_name(type(node).__name__.lower(), self.nodes)
        self.nodes[key] = node
        self.edges += [] if after is None else [(after, key)]
        return key

    def _each(self, value: ArrayLike, order: np.ndarray) -> np.ndarray:
        """One value or one for each element, in the shape of a node."""
        each = np.ravel(value) if np.size(value) == 1 else np.ravel(value)[order]
        return np.broadcast_to(each, order.shape).astype(self.dtype)

    def _unit(self, unit: LinkEnd, is_port: bool) -> NIRNode:
        order = self.order(unit)
        if is_port:
            kind = nir.Output if isinstance(unit, nengo.Probe) else nir.Input
            node = kind(np.array(order.shape))
        elif unit in self.neurons:
            node = self._neurons(unit, order)
        else:
            node = nir.Scale(self._each(1, order))
        node.metadata = {} if unit.label is None else {"label": str(unit.label)}
        return node

    def _neurons(self, unit: LinkEnd, order: np.ndarray) -> NIRNode:
        reader, tau, step = self.reader, self.neurons[unit].tau, self.step
        if reader.exponential and tau is not None:
            order = order[(slice(None), *[slice(1)] * (order.ndim - 1))]

        def each(value: ArrayLike) -> np.ndarray:
            return self._each(value, order)

        threshold = each(1 if reader.ignores_r else self.neurons[unit].threshold)
        if reader.exponential:
            threshold = np.nextafter(threshold, each(2))
        common = {"v_threshold": threshold, "v_reset": each(0)}
        if tau is None and reader.has_if:
            return nir.IF(r=each(1 / step), **common)
        steps = np.array(_NO_LEAK) if tau is None else tau / self.dt
        common |= {"r": each(steps if reader.ignores_r else 1), "v_leak": each(0)}
        if unit in self.fused:
            filtering = self.fused[unit] / self.dt
            w_in = each(filtering if reader.ignores_r else 1)
            taus = each(filtering * step), each(steps * step)
            return nir.CubaLIF(*taus, w_in=w_in, **common)
        steps = readers.as_written(steps) if reader.exponential else steps
        return nir.LIF(tau=each(steps * step), **common)

    def _entry(self, unit: LinkEnd) -> str:
        """Where the links into ``unit`` end: for a probe, before its synapse."""
        key = self.keys[unit]
        if isinstance(unit, nengo.Probe):
            for node in self._filters(unit.synapse, self.order(unit))[::-1]:
                self.edges.append((earlier := self._add(node), key))
                key = earlier
        return key

    def _filters(self, synapse: Synapse | None, order: np.ndarray) -> list[NIRNode]:
        if synapse is None or self.reader.title:
            return []
        if isinstance(synapse, Delay):
            seconds = limits.delay_of(synapse, self.dt) * self.dt
            return [nir.Delay(self._each(seconds, order))]
        nodes = [] if self.approximate else [nir.Delay(self._each(self.dt, order))]
        if np.all(synapse.tau):
            values = limits.euler_tau(synapse.tau, self.dt), 1, 0
            for _ in range(2 if limits.kind_of(synapse) is nengo.Alpha else 1):
                nodes.append(nir.LI(*(self._each(x, order) for x in values)))
        return nodes

    def _link(self, link: Link, chain: chains.Chain, offset: np.ndarray) -> str:
        """Add the nodes of a link, and give the last. Only that one has a bias."""
        source, target = owner(link.source), owner(link.target)
        native = images.native_start(chain, self.shapes.get(source))
        if target not in self.shapes:
            native = native[: len(chain) - 1]
        rest = chains.shortened([chains.as_matrix(s) for s in chain[len(native) :]])
        order, nodes, stages = self.order(source), [], [*native, *rest]
        filtered = 0 if is_by_channel(link.synapse) else len(stages) - 1
        for i, stage in enumerate(stages):
            bias = offset if i == len(stages) - 1 else None
            if i == filtered and target not in self.fused:
                nodes += self._filters(link.synapse, order)
            if chains.is_convolution(stage):
                nodes.append(self._convolution(stage, bias))
                order = convolutions.positions(stage.output_shape)
            else:
                nodes += self._matrix(link, stage, order, bias)
                order = np.arange(stage.shape[0])
        key = self.keys[source]
        for node in nodes:
            key = self._add(node, after=key)
        return key

    def _convolution(
        self, conv: nengo.Convolution, offset: np.ndarray | None
    ) -> NIRNode:
        square = images.squared(conv)
        bias = np.zeros(conv.size_out) if offset is None else offset
        by_channel = convolutions.per_channel(bias, conv.output_shape)
        assert square is not None and by_channel is not None
        kernel, padding = square[0].astype(self.dtype), square[1]
        size, strides = conv.input_shape.spatial_shape, conv.strides
        rest = 1, 1, by_channel.astype(self.dtype)
        if conv.dimensions == 1:
            return nir.Conv1d(size[0], kernel, strides[0], padding[0], *rest)
        return nir.Conv2d(size, kernel, strides, tuple(padding), *rest)

    def _matrix(
        self,
        link: Link,
        matrix: sparse.csr_matrix,
        order: np.ndarray,
        offset: np.ndarray | None,
    ) -> list[NIRNode]:
        self._weights += math.prod(matrix.shape)
        if self._weights > MAX_WEIGHTS:
            raise ValidationError(
                f"{self.wiring.name(link.origin)} would be a dense {matrix.shape} "
                f"matrix, which takes the graph past the limit of {MAX_WEIGHTS:,} "
                "weights. NIR has no sparse weights, and keeps a convolution only "
                "between neurons with one gain and bias per channel: use those, or a "
                "smaller layer.",
                attr="Simulator.export",
            )
        # Counted from the end, the axes are right with or without a batch before them.
        flatten = nir.Flatten(np.array(order.shape), start_dim=-order.ndim)
        weight = matrix[:, order.ravel()].astype(self.dtype).toarray()
        bias = np.zeros(len(weight)) if offset is None else offset
        if bias.any() or not self.reader.has_linear:
            node = nir.Affine(weight, bias.astype(self.dtype))
        else:
            node = nir.Linear(weight)
        return [flatten, node] if order.ndim > 1 else [node]

    def _for_reader(self, first: str, last: str) -> dict[str, object]:
        """
        Number the nodes in their order, less ``Scale``, and give the metadata.

        nirtorch gives up on a graph whose keys are not nearly sorted, or name one of
        PyTorch's attributes. In nir 1.0.4, ``Input`` and ``Output`` take no metadata.
        """
        for key in [k for k, node in self.nodes.items() if isinstance(node, nir.Scale)]:
            before = [a for a, b in self.edges if b == key]
            self.edges = [
                (source, b)
                for a, b in self.edges
                for source in (before if a == key else [a])
                if b != key
            ]
        inner = [k for k in reachable([first], self.edges) if k not in (first, last)]
        width = len(str(len(inner)))
        names = {key: f"n{i:0{width}}_{key}" for i, key in enumerate(inner)}
        names = {first: "input", **names, last: "output"}
        ports = {}
        for key in first, last:
            ports[names[key]] = {"name": key, **self.nodes[key].metadata}
            self.nodes[key].metadata = {}
        self.nodes = {name: self.nodes[key] for key, name in names.items()}
        self.edges = [(names[a], names[b]) for a, b in self.edges]
        return {"target": self.reader.title.lower(), "ports": ports}


def _keys(
    nodes: dict[LinkEnd, NIRNode], ports: dict[LinkEnd, str]
) -> dict[LinkEnd, str]:
    """Each unit's key. Inputs and probes have the first choice of theirs."""

    def clean(name: str) -> str:
        # A key names an HDF5 group here, and an attribute in most readers.
        return re.sub(r"\W", "_", name, flags=re.ASCII)

    units = sorted(nodes, key=lambda unit: unit not in ports)
    labels = [ports.get(unit, unit.label) for unit in units]
    kinds = [type(nodes[unit]).__name__.lower() for unit in units]
    return dict(zip(units, distinct_names(labels, kinds, clean, fold=str), strict=True))
