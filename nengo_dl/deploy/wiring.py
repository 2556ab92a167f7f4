"""
A trained network as a chip sees it: populations, and linear links between them.

Pass-through nodes, slices, gains and bias nodes are conveniences of Nengo's that no
chip has. They are folded into the links and the biases, which changes no result.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np
from nengo.ensemble import Neurons
from scipy import sparse

from nengo_dl.deploy import stages
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime.freeze import frozen_copy
from nengo_dl.runtime.simulation import Simulation


@dataclass(frozen=True, eq=False)
class Link:
    """
    ``target += synapse(stages(source))``, from a whole object to a whole object.

    A source that is an Ensemble in spiking or rate mode stands for its neurons' output,
    and the stages begin with decoders. A target that is an Ensemble stands for its
    represented value, and one that is Neurons for their input before the gain.
    ``origin`` is the last connection or probe on the way. If it has a Python function
    or a learning rule, it is the only one, and the stages mean nothing.
    """

    source: Any
    target: Any
    stages: tuple[stages.Stage, ...]
    synapse: Any
    origin: Any

    @property
    def calls_python(self) -> bool:
        """Whether a function runs on it at every step."""
        function = getattr(self.origin, "function", None)
        return bool(function) and not has_neurons(self.source)

    @property
    def learns(self) -> bool:
        """Whether its weights change online."""
        return getattr(self.origin, "learning_rule_type", None) is not None

    @property
    def linear(self) -> bool:
        """Whether it is a fixed linear map."""
        return not (self.calls_python or self.learns)

    def constant(self) -> np.ndarray | None:
        """What it brings at every step, if that never changes while nothing is fed."""
        if is_constant(self.source) and self.linear and self.synapse is None:
            return stages.product(self.stages) @ self.source.output.ravel()
        return None


@dataclass(frozen=True, eq=False)
class Wiring:
    """
    The objects are frozen copies; ``originals`` gives the user's own for each.

    ``inputs`` and ``probes`` are by name. ``nodes`` has the other nodes that are left:
    constants, those that compute, and those between two synapses or on a loop.
    A probe on anything but a node or a decoded value has no link.
    """

    inputs: dict[str, nengo.Node]
    nodes: list[nengo.Node]
    ensembles: list[nengo.Ensemble]
    probes: dict[str, nengo.Probe]
    links: list[Link]
    biases: dict[nengo.Ensemble, np.ndarray]
    originals: dict[Any, Any]

    def into(self, obj: Any) -> list[Link]:
        """The links to an object, or to the neurons of an ensemble."""
        return list(self._by_end.get(("target", obj), ()))

    def out_of(self, obj: Any) -> list[Link]:
        """The links from an object, or from the neurons of an ensemble."""
        return list(self._by_end.get(("source", obj), ()))

    @functools.cached_property
    def _by_end(self) -> dict[tuple[str, Any], list[Link]]:
        found = defaultdict(list)
        for link in self.links:
            found["source", owner(link.source)].append(link)
            found["target", owner(link.target)].append(link)
        return found

    def name(self, obj: Any) -> str:
        """What to call an object in a message."""
        return str(self.originals.get(obj, obj))


def owner(obj: Any) -> Any:
    """The ensemble, for its neurons; anything else as it is."""
    return obj.ensemble if isinstance(obj, Neurons) else obj


def has_neurons(obj: Any) -> bool:
    """Whether ``obj`` is neurons, or an ensemble that is not in Direct mode."""
    obj = owner(obj)
    return isinstance(obj, nengo.Ensemble) and type(obj.neuron_type) is not nengo.Direct


def passes_through(obj: Any) -> bool:
    """Whether ``obj`` is a node that only sums its inputs."""
    return type(obj) is nengo.Node and obj.output is None and obj.size_in > 0


def is_constant(obj: Any) -> bool:
    """Whether ``obj`` is a node with a fixed output."""
    return isinstance(obj, nengo.Node) and isinstance(obj.output, np.ndarray)


def to_current(target: Any) -> sparse.csr_matrix:
    """The matrix from what a link brings to an ensemble, to its neurons' current."""
    ensemble = owner(target)
    gain = np.asarray(ensemble.gain, float)
    if isinstance(target, Neurons):
        return sparse.diags(gain, format="csr")
    return sparse.csr_matrix(ensemble.encoders * (gain[:, None] / ensemble.radius))


def read_wiring(
    simulation: Simulation, inputs: Sequence[Input], outputs: Sequence[Output]
) -> Wiring:
    """
    The wiring from ``inputs`` to ``outputs``, with the current parameters.

    Another input node keeps its own output. If that is constant, what it sends to
    neurons through no synapse joins their biases.
    """
    network, copies = frozen_copy(simulation)
    ports = {port.name: copies[port.owner] for port in inputs}
    probes = {port.name: copies[port.owner] for port in outputs}
    links = [_from_connection(conn) for conn in network.all_connections]
    links += [link for probe in probes.values() if (link := _from_probe(probe))]
    links = _bypassed(links, list(filter(passes_through, network.all_nodes)))

    nodes = [node for node in network.all_nodes if node not in ports.values()]
    ensembles = network.all_ensembles
    biases = {e: np.array(e.bias, float) for e in ensembles if has_neurons(e)}
    for link in [k for k in links if has_neurons(k.target) and k.source in nodes]:
        if (value := link.constant()) is not None:
            biases[owner(link.target)] += to_current(link.target) @ value
            links.remove(link)

    linked = {end for link in links for end in (link.source, link.target)}
    nodes = [
        n for n in nodes if n in linked or not (passes_through(n) or is_constant(n))
    ]
    originals = {copy: original for original, copy in copies.items()}
    return Wiring(ports, nodes, ensembles, probes, links, biases, originals)


def _from_connection(conn: nengo.Connection) -> Link:
    source, target = conn.pre_obj, conn.post_obj
    if isinstance(source, nengo.Ensemble) and has_neurons(source):
        chain = [sparse.csr_matrix(conn.solver.values.T, dtype=float)]
        if conn.solver.weights:
            # Such weights make the current itself, and a link to neurons has the gain.
            gain = np.where(target.gain == 0, 1, target.gain)
            chain = [sparse.diags(1 / gain, format="csr") @ chain[0]]
            return Link(source.neurons, target.neurons, (*chain,), conn.synapse, conn)
    else:
        chain = [stages.from_transform(conn.transform, conn.size_mid)]
        if conn.function is None:
            chain.insert(0, stages.selection(conn.pre_slice, source.size_out))
    chain.append(stages.selection(conn.post_slice, target.size_in).T.tocsr())
    return Link(source, target, stages.shortened(chain), conn.synapse, conn)


def _from_probe(probe: nengo.Probe) -> Link | None:
    """The link that feeds a probe. The probe's own synapse is no part of it."""
    if probe.attr == "decoded_output" and has_neurons(probe.obj):
        stage = sparse.csr_matrix(probe.solver.values.T, dtype=float)
    elif probe.attr == "decoded_output" or isinstance(probe.obj, nengo.Node):
        stage = stages.selection(probe.slice or slice(None), probe.obj.size_out)
    else:
        return None
    return Link(probe.obj, probe, (stage,), None, probe)


def _bypassed(links: list[Link], nodes: list[nengo.Node]) -> list[Link]:
    """Join the links into each node to those out of it, wherever one link can do."""
    into, out_of = defaultdict(list), defaultdict(list)
    for link in links:
        into[link.target].append(link)
        out_of[link.source].append(link)
    for node in nodes:
        before, after = into[node], out_of[node]
        if not before or not _can_bypass(node, before, after):
            continue
        for link in before + after:
            into[link.target] = [k for k in into[link.target] if k is not link]
            out_of[link.source] = [k for k in out_of[link.source] if k is not link]
        for link in (_joined(a, b) for a in before for b in after):
            if twin := next((k for k in into[link.target] if _parallel(k, link)), None):
                into[twin.target].remove(twin)
                out_of[twin.source].remove(twin)
                total = stages.product(twin.stages) + stages.product(link.stages)
                link = dataclasses.replace(link, stages=(total,))
            into[link.target].append(link)
            out_of[link.source].append(link)
    return [link for group in into.values() for link in group]


def _can_bypass(node: nengo.Node, before: list[Link], after: list[Link]) -> bool:
    return (
        all(link.linear for link in before + after)
        and all(link.source is not node for link in before)
        and not all(any(k.synapse is not None for k in ks) for ks in (before, after))
    )


def _joined(first: Link, second: Link) -> Link:
    synapse = second.synapse if first.synapse is None else first.synapse
    chain = stages.shortened(first.stages + second.stages)
    return Link(first.source, second.target, chain, synapse, second.origin)


def _parallel(a: Link, b: Link) -> bool:
    """Whether two links to one target can be summed without unsharing weights."""
    plain = not any(map(stages.is_convolution, a.stages + b.stages))
    return plain and a.linear and a.source is b.source and a.synapse == b.synapse
