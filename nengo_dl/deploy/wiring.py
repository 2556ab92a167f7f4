"""
A trained network as a chip sees it: populations, and linear links between them.

Pass-through nodes, slices, gains and bias nodes are conveniences of Nengo's that no
chip has. They are folded into the links and the biases, which changes no result.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import nengo
import numpy as np
from nengo.builder import Signal
from nengo.builder.processes import SimProcess
from nengo.connection import LearningRule
from nengo.ensemble import Neurons
from nengo.exceptions import ValidationError
from scipy import sparse

from nengo_dl.deploy import chains
from nengo_dl.deploy.routes import LINEAR, Route, find_routes
from nengo_dl.deploy.values import PlanValues
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.projections.operators import SimPast, SimProjection
from nengo_dl.runtime.freeze import frozen_copy
from nengo_dl.runtime.projections import delays_now
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.synapses import Delay
from nengo_dl.varied import PerChannel

#: What a link can begin or end at.
LinkEnd: TypeAlias = nengo.Node | nengo.Ensemble | Neurons | nengo.Probe | LearningRule


@dataclass(frozen=True, eq=False)
class Link:
    """
    ``target += synapse(chain(source))``, from a whole object to a whole object.

    A source that is an Ensemble in spiking or rate mode stands for its neurons' output,
    and the chain begins with decoders. A target that is an Ensemble stands for its
    represented value, and one that is Neurons for their input before the gain.
    ``origin`` is a connection or probe on the way, to name in messages. If it has a
    Python function or a learning rule, it is the only one, and the chain is empty.
    A synapse that `is_by_channel` comes before the chain.
    """

    source: LinkEnd
    target: LinkEnd
    chain: chains.Chain
    synapse: nengo.synapses.Synapse | None
    origin: nengo.Connection | nengo.Probe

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
            return chains.product(self.chain) @ self.source.output.ravel()
        return None


@dataclass(frozen=True, eq=False)
class Wiring:
    """
    The objects are frozen copies; ``originals`` gives the user's own for each.

    ``inputs`` and ``probes`` are by name. ``nodes`` has the other nodes that are left:
    constants, those that compute, and the ``relays`` between two synapses. A
    projection's delays are synapses, and its weights are taken as they now are.
    A probe has links only if it `watches_output`, and its synapse is no part of them.
    """

    inputs: dict[str, nengo.Node]
    nodes: list[nengo.Node]
    ensembles: list[nengo.Ensemble]
    probes: dict[str, nengo.Probe]
    links: list[Link]
    biases: dict[nengo.Ensemble, np.ndarray]
    originals: dict[object, object]
    relays: list[nengo.Node]

    @property
    def plastic(self) -> list[nengo.Connection]:
        """The projections that go on learning."""
        pairs = self.originals.items()
        return [copy for copy, own in pairs if getattr(own, "plasticity", None)]

    def into(self, obj: LinkEnd) -> list[Link]:
        """The links to an object, or to the neurons of an ensemble."""
        return list(self._by_end.get(("target", obj), ()))

    def out_of(self, obj: LinkEnd) -> list[Link]:
        """The links from an object, or from the neurons of an ensemble."""
        return list(self._by_end.get(("source", obj), ()))

    @functools.cached_property
    def _by_end(self) -> dict[tuple[str, LinkEnd], list[Link]]:
        found = defaultdict(list)
        for link in self.links:
            found["source", owner(link.source)].append(link)
            found["target", owner(link.target)].append(link)
        return found

    def with_biases(self, links: Sequence[Link]) -> "Wiring":
        """The wiring with these links, from constants to neurons, in the biases."""
        biases = dict(self.biases)
        for link in links:
            value = chains.product(link.chain) @ link.source.output.ravel()
            target = owner(link.target)
            biases[target] = biases[target] + to_current(link.target) @ value
        kept = [link for link in self.links if link not in links]
        linked = {end for link in kept for end in (link.source, link.target)}
        nodes = [
            node
            for node in self.nodes
            if node in linked or not (passes_through(node) or is_constant(node))
        ]
        return dataclasses.replace(self, nodes=nodes, links=kept, biases=biases)

    def constants_into_neurons(self) -> list[Link]:
        """The linear links to neurons from constant nodes that are not inputs."""
        return [
            link
            for node in filter(is_constant, self.nodes)
            for link in self.out_of(node)
            if link.linear and has_neurons(link.target)
        ]

    def name(self, obj: object) -> str:
        """What to call an object in a message."""
        return str(self.originals.get(obj, obj))


def owner(obj: LinkEnd) -> LinkEnd:
    """The ensemble, for its neurons; anything else as it is."""
    return obj.ensemble if isinstance(obj, Neurons) else obj


def has_neurons(obj: LinkEnd) -> bool:
    """Whether ``obj`` is neurons, or an ensemble that is not in Direct mode."""
    obj = owner(obj)
    return isinstance(obj, nengo.Ensemble) and type(obj.neuron_type) is not nengo.Direct


def passes_through(obj: LinkEnd) -> bool:
    """Whether ``obj`` is a node that only sums its inputs."""
    return type(obj) is nengo.Node and obj.output is None and obj.size_in > 0


def is_constant(obj: LinkEnd) -> bool:
    """Whether ``obj`` is a node with a fixed output."""
    return isinstance(obj, nengo.Node) and isinstance(obj.output, np.ndarray)


def is_by_channel(synapse: nengo.synapses.Synapse | None) -> bool:
    """Whether a synapse differs among its channels, and so cannot pass weights."""
    return (
        isinstance(synapse, PerChannel) or np.size(getattr(synapse, "seconds", 0)) > 1
    )


def watches_output(probe: nengo.Probe) -> bool:
    """Whether it records a node, a decoded value, or what neurons give out."""
    ends = isinstance(probe.obj, nengo.Node | Neurons)
    return probe.attr == "decoded_output" or ends and probe.attr == "output"


def to_current(target: nengo.Ensemble | Neurons) -> sparse.csr_matrix:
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
    for port, level in simulation.hosts.levels.items():
        copies[port.owner].output = np.array(level, float)
    ports = {port.name: copies[port.owner] for port in inputs}
    probes = {port.name: copies[port.owner] for port in outputs}
    linker = _Linker(simulation, copies, [port.owner for port in outputs])
    links = linker.links()

    nodes = [node for node in network.all_nodes if node not in ports.values()]
    nodes += (relays := list(linker.relays.values()))
    ensembles = network.all_ensembles
    biases = {e: np.array(e.bias, float) for e in ensembles if has_neurons(e)}
    originals = {copy: original for original, copy in copies.items()}
    wiring = Wiring(ports, nodes, ensembles, probes, links, biases, originals, relays)
    constants = wiring.constants_into_neurons()
    return wiring.with_biases([link for link in constants if link.synapse is None])


def _unfolded(conn: nengo.Connection) -> Link:
    """The link that stands for a connection which is not a fixed linear map."""
    ends = conn.pre_obj, conn.post_obj
    if _has_full_weights(conn):
        ends = conn.pre_obj.neurons, conn.post_obj.neurons
    return Link(*ends, (), conn.synapse, conn)


def _has_full_weights(conn: nengo.Connection) -> bool:
    ends = conn.pre_obj, conn.post_obj
    between = all(isinstance(e, nengo.Ensemble) and has_neurons(e) for e in ends)
    return between and conn.solver.weights


@dataclass(frozen=True, eq=False)
class _Filtered:
    """A synapse on ``size`` values, as an end of routes. A probe's has no ``owner``."""

    size: int
    owner: nengo.Connection | None
    synapse: nengo.synapses.Synapse | None


class _Linker:
    """Makes links of the routes between a network's objects and its synapses."""

    def __init__(
        self, simulation: Simulation, copies: dict, probes: list[nengo.Probe]
    ) -> None:
        model, self._copies = simulation.model, copies
        self.relays: dict[_Filtered, nengo.Node] = {}
        # These include the connections that the builder makes into probes.
        built = [obj for obj in model.params if isinstance(obj, nengo.Connection)]
        self._unfolded = [conn for conn in built if not _unfolded(conn).linear]
        self._by_weights = {model.sig[conn].get("weights"): conn for conn in built}
        self._into = defaultdict(list)
        for conn in built:
            self._into[owner(conn.post_obj)].append(conn)

        sources: dict[Hashable, Signal] = {}
        targets: dict[Hashable, Signal] = {}
        unread = {model.sig[conn]["weighted"] for conn in self._unfolded}
        kept = {end for conn in self._unfolded for end in (conn.pre_obj, conn.post_obj)}
        for obj in copies:
            signals = model.sig.get(obj, {})
            if isinstance(obj, nengo.Ensemble):
                targets[obj] = signals["in"]
                sources[obj.neurons if has_neurons(obj) else obj] = signals["out"]
                unread.add(signals["encoders"])
            elif isinstance(obj, Neurons) and has_neurons(obj):
                targets[obj] = signals["in"]
            elif isinstance(obj, nengo.Node):
                if obj in kept or not passes_through(obj):
                    sources |= {obj: signals["out"]} if obj.size_out else {}
                    targets |= {obj: signals["in"]} if obj.size_in else {}
            elif isinstance(getattr(obj, "post_obj", None), LearningRule):
                targets[obj.post_obj] = signals["out"]
        probes = list(filter(watches_output, probes))
        targets |= {probe: model.sig[probe]["in"] for probe in probes}
        self._ends = list(targets)

        owners = {
            model.sig[conn]["weighted"]: conn
            for conn in built
            if conn.synapse is not None and conn in copies
        }
        outputs = set(sources.values())
        projections = {}
        for op in model.operators:
            filters = isinstance(getattr(op, "process", None), nengo.synapses.Synapse)
            if filters and op.output.ndim == 1 and op.output not in outputs:
                conn = owners.get(op.output)
                key = _Filtered(op.input.size, conn, conn and copies[conn].synapse)
                sources[key], targets[key] = op.output, op.input
            elif isinstance(op, SimProjection):
                projections[op.reads[1]] = conn = self._by_weights[op.reads[0]]
                sources[conn] = op.sets[0]
        for op in (op for op in model.operators if isinstance(op, SimPast)):
            targets[projections[op.updates[0]]] = op.reads[0]
        self._refuse_unknown(simulation, built, {*sources.values(), *unread})
        self._routes = find_routes(simulation, sources, targets, unread)
        self._delays = {c: _by_delay(simulation, c) for c in projections.values()}
        self._lines: dict[tuple[nengo.Connection, int], _Filtered] = {}
        self._dt = model.dt

    @staticmethod
    def _refuse_unknown(
        simulation: Simulation, built: list[nengo.Connection], known: set[Signal]
    ) -> None:
        """No route would lead through a transform that has an operator of its own."""
        model, before = simulation.model, {}
        unknown: set[Signal] = set()
        for op in model.operators:
            if isinstance(op, SimProcess) and op.output in known:
                before[op.output] = op.input
            elif not isinstance(op, LINEAR):
                unknown.update({*op.sets, *op.incs, *op.updates} - known)
        for conn in filter(lambda conn: _unfolded(conn).linear, built):
            weighted = model.sig[conn]["weighted"]
            plain = type(conn.transform) is nengo.transforms.NoTransform
            if not plain and before.get(weighted, weighted) in unknown:
                raise ValidationError(
                    f"expected weights that are a fixed matrix or convolution, got "
                    f"{conn.transform} on {conn}. Use one of Nengo's transforms.",
                    attr="Simulator.export",
                )

    def _into_end(self, key: Hashable) -> Iterator[Route]:
        """The routes into an end, with a synapse for each delay of a projection."""
        for route in self._routes[key]:
            if (conn := route.source) not in self._delays:
                yield route
                continue
            signal, matrices = self._delays[conn]
            for steps, matrix in matrices.items():
                if (conn, steps) not in self._lines:
                    line = _Filtered(matrix.shape[0], conn, Delay(steps * self._dt))
                    before = self._into_end(conn)
                    self._lines[conn, steps] = line
                    self._routes[line] = [
                        r.then(matrix, weights=[signal]) for r in before
                    ]
                line = self._lines[conn, steps]
                if steps:
                    yield dataclasses.replace(route, source=line)
                else:
                    after = self._routes[line]
                    yield from (
                        r.then(*route.chain, weights=route.weights) for r in after
                    )

    def links(self) -> list[Link]:
        """All the links, between frozen copies."""
        links = [_unfolded(self._copies[conn]) for conn in self._unfolded]
        for end in self._ends:
            links += self._summed(end, self._copy(end), end)
        done = 0
        while done < len(self.relays):  # Which can grow meanwhile.
            key, relay = list(self.relays.items())[done]
            assert key.owner is not None
            links += self._summed(key.owner.pre_obj, relay, key)
            done += 1
        return links

    def _copy(self, obj: object) -> LinkEnd:
        if isinstance(obj, LearningRule):
            return LearningRule(self._copies[obj.connection], obj.learning_rule_type)
        return self._copies.get(obj, obj)

    def _summed(self, end: LinkEnd, target: LinkEnd, key: Hashable) -> list[Link]:
        """The links into ``key``, with one for all that can share their weights."""
        links: dict[Hashable, Link] = {}
        for route, filtered in self._past_synapses(self._into_end(key)):
            link = self._link(end, target, route, filtered)
            shared = any(map(chains.is_convolution, link.chain))
            way = link if shared else (link.source, link.synapse)
            if way in links:
                total = chains.product(links[way].chain) + chains.product(link.chain)
                link = dataclasses.replace(link, chain=(total,))
            links[way] = link
        return list(links.values())

    def _past_synapses(
        self, routes: Iterable[Route]
    ) -> Iterator[tuple[Route, _Filtered | None]]:
        """Each route from an object, and the synapse on its way."""
        for route in routes:
            if not isinstance(key := route.source, _Filtered):
                yield route, None
                continue
            before = list(self._into_end(key))
            joined = (r.then(*route.chain, weights=route.weights) for r in before)
            twice = any(isinstance(r.source, _Filtered) for r in before)
            if key.owner is None:
                yield from self._past_synapses(joined)
            elif twice or is_by_channel(key.synapse):
                if key not in self.relays:
                    self.relays[key] = nengo.Node(
                        size_in=key.size,
                        label=owner(key.owner.pre_obj).label,
                        add_to_container=False,
                    )
                yield dataclasses.replace(route, source=self.relays[key]), key
            else:
                yield from ((r, key) for r in joined)

    def _link(
        self, end: LinkEnd, target: LinkEnd, route: Route, filtered: _Filtered | None
    ) -> Link:
        source, chain = route.source, route.chain
        weighted = [self._by_weights[s] for s in route.weights if s in self._by_weights]
        if weighted and isinstance(source, Neurons):
            first = weighted[0]
            if first.pre_obj is source.ensemble and not _has_full_weights(first):
                source = source.ensemble
        if isinstance(target, Neurons):
            chain = _before_gain(chain, target.ensemble.gain)
        last = self._into[owner(end)]
        direct = [conn for conn in last if owner(conn.pre_obj) is owner(source)]
        named = [
            filtered.owner if filtered else None,
            *weighted[::-1],
            *direct,
            *last,
            end,
        ]
        origin = next(c for c in named if c is not None and c not in self._unfolded)
        if isinstance(getattr(origin, "post_obj", None), nengo.Probe):
            origin = origin.post_obj
        synapse = None if filtered is None else filtered.synapse
        return Link(self._copy(source), target, chain, synapse, self._copy(origin))


def _by_delay(
    simulation: Simulation, projection: nengo.Connection
) -> tuple[Signal, dict[int, sparse.csr_matrix]]:
    """A projection's weights: their signal, and a matrix for each delay in steps."""
    built = simulation.model.params[projection]
    parameter = simulation.parameter(projection, "weights")
    weights = built.weights
    if parameter is not None:
        weights = PlanValues(simulation, simulation.plan).of(parameter)
    steps = np.rint(delays_now(simulation, projection) / simulation.circuit.dt).astype(
        int
    )
    matrices = {}
    for delay in np.unique(steps).tolist():
        entries = weights[steps == delay], tuple(built.indices[steps == delay].T)
        matrices[delay] = sparse.csr_matrix(entries, built.transform.shape)
    return simulation.model.sig[projection]["weights"], matrices


def _before_gain(chain: chains.Chain, gain: np.ndarray) -> chains.Chain:
    """The chain that gives the current of ``chain`` once it is multiplied by a gain."""
    inverse = sparse.diags(1 / np.where(gain == 0, 1, gain).astype(float), format="csr")
    return chains.shortened([*chain, inverse])
