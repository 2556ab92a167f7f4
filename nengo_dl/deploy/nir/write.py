"""
Turns a wiring into a NIR graph.

NIR's spikes have height 1 and its neurons have no gain or bias, so the height, the
amplitude, the gain and the bias all go into the weights between populations.
"""

import math
import re
from types import ModuleType
from typing import Any

import nengo
import numpy as np
from nengo.exceptions import ValidationError
from scipy import sparse

from nengo_dl.deploy import chains, convolutions
from nengo_dl.deploy.nir import images, limits
from nengo_dl.deploy.wiring import (
    Link,
    Wiring,
    has_neurons,
    is_constant,
    owner,
    to_current,
)
from nengo_dl.plan.names import distinct_names, unused_name

FORMAT_VERSION = 1
MAX_WEIGHTS = 50_000_000


def needed_units(wiring: Wiring) -> list[Any]:
    """The probes, and the inputs, nodes and ensembles that can affect them."""
    units = list(wiring.probes.values())
    for unit in units:
        sources = [link.source for link in wiring.into(unit)]
        units += [s for s in dict.fromkeys(map(owner, sources)) if s not in units]
    return units[::-1]


def _size(unit: Any) -> int:
    if has_neurons(unit):
        return unit.n_neurons
    return unit.size_in if isinstance(unit, nengo.Probe) else unit.size_out


class GraphWriter:
    """
    Makes ``graph``. ``keys`` has each unit's node, and ``order`` its elements' places.

    If ``approximate``, a synapse loses its delay of one step, and joins the neurons
    after it as a ``CubaLIF`` where it can.
    """

    def __init__(
        self, nir: ModuleType, wiring: Wiring, dt: float, dtype: str, approximate: bool
    ) -> None:
        self.nir, self.wiring, self.dt, self.approximate = nir, wiring, dt, approximate
        self.dtype = np.float64 if dtype == "float64" else np.float32
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self.offsets: dict[Any, np.ndarray] = {}
        units = needed_units(wiring)
        self.neurons: dict[Any, Any] = {
            unit: limits.nearest(unit.neuron_type, dt)
            for unit in filter(has_neurons, units)
        }
        links = {u: self._links(u) for u in units if u not in wiring.inputs.values()}
        used = {owner(k.source) for group in links.values() for k in group}
        links = {u: k for u, k in links.items() if u in used or not is_constant(u)}
        by_link = {k: self._chain(k) for group in links.values() for k in group}
        self.shapes = images.image_shapes(by_link, self.offsets)
        self.fused = {
            u: tau for u in self.neurons if (tau := self._fusable(u, links[u]))
        }
        ports = {unit: name for name, unit in (wiring.inputs | wiring.probes).items()}
        units = [u for u in wiring.inputs.values() if u in used] + list(links)
        nodes = {unit: self._unit(unit, unit in ports) for unit in units}
        self.keys = _keys(nodes, ports)
        self.nodes |= {self.keys[unit]: node for unit, node in nodes.items()}
        for unit, group in links.items():
            entry = self._entry(unit)
            for i, link in enumerate(group):
                offset = self.offsets[unit] * (i == 0)
                self.edges.append((self._link(link, by_link[link], offset), entry))
        metadata = {"dt": dt, "nengo_dl_format": FORMAT_VERSION}
        self.graph = nir.NIRGraph(self.nodes, self.edges, metadata)

    def order(self, unit: Any) -> np.ndarray:
        """For each element of the unit's node, its place in Nengo's flat vector."""
        if unit in self.shapes:
            return convolutions.positions(self.shapes[unit])
        return np.arange(_size(unit))

    def _links(self, unit: Any) -> list[Link]:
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

    def _current_scale(self, unit: Any) -> float:
        """IF nodes get ``r = 1 / dt``, which is right too where readers ignore r."""
        return self.dt if unit in self.neurons and self.neurons[unit].tau is None else 1

    def _chain(self, link: Link) -> tuple[Any, ...]:
        chain = list(link.chain)
        source, target = owner(link.source), owner(link.target)
        if source in self.neurons:
            height = self.neurons[source].amplitude / self.dt
            chain.insert(0, sparse.identity(source.n_neurons, format="csr") * height)
        if target in self.neurons:
            chain.append(to_current(link.target) * self._current_scale(target))
        return chains.shortened(chain)

    def _fusable(self, unit: Any, links: list[Link]) -> float | None:
        synapse = links[0].synapse
        shared = type(synapse) is nengo.Lowpass and all(
            k.synapse == synapse for k in links
        )
        leaks = self.neurons[unit].tau is not None
        return synapse.tau if self.approximate and shared and leaks else None

    def _add(self, node: Any, after: str | None = None) -> str:
        key = unused_name(type(node).__name__.lower(), self.nodes)
        self.nodes[key] = node
        self.edges += [] if after is None else [(after, key)]
        return key

    def _unit(self, unit: Any, is_port: bool) -> Any:
        nir, order = self.nir, self.order(unit)

        def each(value: Any) -> np.ndarray:
            return np.broadcast_to(value, order.size)[order].astype(self.dtype)

        fires = {"v_threshold": each(1), "v_reset": each(0)}
        leaks = {"r": each(1), "v_leak": each(0), **fires}
        if is_port:
            kind = nir.Output if isinstance(unit, nengo.Probe) else nir.Input
            node = kind(np.array(order.shape))
        elif unit not in self.neurons:
            node = nir.Scale(each(1))
        elif (tau := self.neurons[unit].tau) is None:
            node = nir.IF(r=each(1 / self.dt), **fires)
        elif unit in self.fused:
            tau_syn = each(limits.euler_tau(self.fused[unit], self.dt))
            node = nir.CubaLIF(
                tau_syn=tau_syn, tau_mem=each(tau), w_in=each(1), **leaks
            )
        else:
            node = nir.LIF(tau=each(tau), **leaks)
        node.metadata = {} if unit.label is None else {"label": unit.label}
        return node

    def _entry(self, unit: Any) -> str:
        """Where the links into ``unit`` end: for a probe, before its synapse."""
        if not isinstance(unit, nengo.Probe):
            return self.keys[unit]
        key = self.keys[unit]
        for node in self._filters(unit.synapse, self.order(unit).shape)[::-1]:
            earlier = self._add(node)
            self.edges.append((earlier, key))
            key = earlier
        return key

    def _filters(self, synapse: Any, shape: tuple[int, ...]) -> list[Any]:
        if synapse is None:
            return []
        one = np.ones(shape, self.dtype)
        nodes = [] if self.approximate else [self.nir.Delay(one * self.dt)]
        if synapse.tau > 0:
            tau = (one * limits.euler_tau(synapse.tau, self.dt)).astype(self.dtype)
            order = 2 if isinstance(synapse, nengo.Alpha) else 1
            nodes += [self.nir.LI(tau=tau, r=one, v_leak=0 * one) for _ in range(order)]
        return nodes

    def _link(self, link: Link, chain: tuple[Any, ...], offset: np.ndarray) -> str:
        """Add the nodes of a link, and give the last. Only that one has a bias."""
        source, target = owner(link.source), owner(link.target)
        native = images.native_start(chain, self.shapes.get(source))
        if target not in self.shapes:
            native = native[: len(chain) - 1]
        rest = chains.shortened([chains.as_matrix(s) for s in chain[len(native) :]])
        order, nodes = self.order(source), []
        for i, stage in enumerate(steps := [*native, *rest]):
            last = i == len(steps) - 1
            if last and target not in self.fused:
                nodes += self._filters(link.synapse, order.shape)
            if chains.is_convolution(stage):
                nodes.append(self._convolution(stage, offset if last else None))
                order = convolutions.positions(stage.output_shape)
            else:
                nodes += self._matrix(link, stage, order, offset if last else None)
                order = np.arange(stage.shape[0])
        key = self.keys[source]
        for node in nodes:
            key = self._add(node, after=key)
        return key

    def _convolution(self, conv: Any, offset: np.ndarray | None) -> Any:
        kernel, padding = images.squared(conv)  # type: ignore[misc]
        bias: Any = np.zeros(conv.n_filters)
        if offset is not None:
            bias = convolutions.per_channel(offset, conv.output_shape)
        kernel, bias = kernel.astype(self.dtype), bias.astype(self.dtype)
        size, strides = conv.input_shape.spatial_shape, conv.strides
        if conv.dimensions == 1:
            return self.nir.Conv1d(size[0], kernel, strides[0], padding[0], 1, 1, bias)
        return self.nir.Conv2d(size, kernel, strides, tuple(padding), 1, 1, bias)

    def _matrix(
        self, link: Link, matrix: Any, order: np.ndarray, offset: Any
    ) -> list[Any]:
        if math.prod(matrix.shape) > MAX_WEIGHTS:
            raise ValidationError(
                f"{self.wiring.name(link.origin)} would be a dense {matrix.shape} "
                f"matrix, above the limit of {MAX_WEIGHTS:,} weights. NIR has no "
                "sparse weights, and keeps a convolution only between neurons with one "
                "gain and bias per channel: use those, or a smaller layer.",
                attr="Simulator.export",
            )
        # Counted from the end, the axes are right with or without a batch before them.
        flatten = self.nir.Flatten(np.array(order.shape), start_dim=-order.ndim)
        weight = matrix[:, order.ravel()].astype(self.dtype).toarray()
        if offset is None or not offset.any():
            node = self.nir.Linear(weight)
        else:
            node = self.nir.Affine(weight, offset.astype(self.dtype))
        return [flatten, node] if order.ndim > 1 else [node]


def _keys(nodes: dict[Any, Any], ports: dict[Any, str]) -> dict[Any, str]:
    """Each unit's key. Inputs and probes have the first choice of theirs."""

    def clean(name: str) -> str:
        # A key names an HDF5 group here, and an attribute in most readers.
        return re.sub(r"\W", "_", name, flags=re.ASCII)

    units = sorted(nodes, key=lambda unit: unit not in ports)
    labels = [ports.get(unit, unit.label) for unit in units]
    kinds = [type(nodes[unit]).__name__.lower() for unit in units]
    return dict(zip(units, distinct_names(labels, kinds, clean, fold=str), strict=True))
