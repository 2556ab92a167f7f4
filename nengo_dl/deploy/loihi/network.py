"""Builds the exported network, from Nengo's and nengo-loihi's classes alone."""

import functools
from types import ModuleType
from typing import TypeAlias

import nengo
import numpy as np
from nengo.base import ObjView
from nengo.connection import LearningRule
from nengo.ensemble import Neurons
from scipy import sparse, special

from nengo_dl.deploy import chains
from nengo_dl.deploy.loihi.cores import CoreSplit
from nengo_dl.deploy.loihi.placement import Form, Placement, is_summed
from nengo_dl.deploy.softmax import softmax_width
from nengo_dl.deploy.wiring import Link, LinkEnd, has_neurons

FORMAT_VERSION = 1
#: What stands in the exported network for each end, link and learning connection.
Made: TypeAlias = dict[LinkEnd | Link | nengo.Connection, LinkEnd | nengo.Connection]


def build_network(
    placement: Placement,
    layers: list[CoreSplit],
    blank: list[nengo.Node],
    nengo_loihi: ModuleType,
) -> nengo.Network:
    """A flat network, with its ``inputs`` and ``outputs`` by name."""
    wiring = placement.wiring
    made: Made = {}
    entries: dict[LinkEnd, LinkEnd] = {}
    with nengo.Network(seed=0, add_to_container=False) as network:
        nengo_loihi.add_params(network)
        for node in [*wiring.inputs.values(), *wiring.nodes]:
            made[node] = entries[node] = _node(node, node in blank)
            if width := softmax_width(node):
                entries[node] = _softmax_into(made[node], width)
                network.config[entries[node]].on_chip = False
        for ens in wiring.ensembles:
            made[ens] = _ensemble(ens, wiring.biases.get(ens))
            made[ens.neurons] = made[ens].neurons
            network.config[made[ens]].on_chip = placement.on_chip(ens)
        for layer in layers:
            if layer.obj in placement.chip:
                block = nengo_loihi.BlockShape(layer.block, layer.shape)
                network.config[made[layer.obj]].block_shape = block
        network.outputs = {
            name: _probe(probe, made, linked=is_summed(probe))
            for name, probe in wiring.probes.items()
        }
        # A connection to a rule can only follow the one that has the rule.
        for link in sorted(wiring.links, key=lambda link: not link.learns):
            made[link.origin if link.learns else link] = _connection(
                link, placement.forms.get(link), made, entries
            )
    network.inputs = {name: made[node] for name, node in wiring.inputs.items()}
    network.format_version = FORMAT_VERSION
    return network


def _node(node: nengo.Node, blank: bool) -> nengo.Node:
    if softmax_width(node):
        return nengo.Node(size_in=node.size_in, label=node.label)
    output = np.zeros(node.size_out) if blank else node.output
    size_out = None if output is None else node.size_out
    return nengo.Node(output, node.size_in, size_out, node.label)


def _softmax_into(node: nengo.Node, width: int) -> nengo.Ensemble:
    """Where the logits go. A node's function would need a module of ours to load."""
    logits = nengo.Ensemble(1, node.size_in, neuron_type=nengo.Direct())
    for start in range(0, node.size_in, width):
        row = slice(start, start + width)
        nengo.Connection(logits[row], node[row], function=special.softmax, synapse=None)
    return logits


def _ensemble(ens: nengo.Ensemble, bias: np.ndarray | None) -> nengo.Ensemble:
    tuning = {}
    if bias is not None:
        tuning = {"gain": ens.gain, "bias": bias, "encoders": ens.encoders}
    return nengo.Ensemble(
        ens.n_neurons,
        ens.dimensions,
        radius=ens.radius,
        neuron_type=ens.neuron_type,
        noise=ens.noise,
        normalize_encoders=False,
        label=ens.label,
        seed=ens.seed,
        **tuning,
    )


def _probe(probe: nengo.Probe, made: Made, linked: bool) -> nengo.Probe:
    if linked:
        target = made[probe] = nengo.Node(size_in=probe.size_in, label=probe.label)
    else:
        target = _view(made[probe.obj], probe.slice)
    attr = None if linked else probe.attr
    return nengo.Probe(
        target, attr, probe.sample_every, probe.synapse, label=probe.label
    )


def _view(obj: LinkEnd, index: slice | list[int] | None) -> LinkEnd | ObjView:
    whole = index is None or isinstance(index, slice) and index == slice(None)
    return obj if whole else obj[index]


def _connection(
    link: Link, form: Form, made: Made, entries: dict[LinkEnd, LinkEnd]
) -> nengo.Connection:
    origin, source = link.origin, made[link.source]
    if isinstance(link.target, LearningRule):
        target = LearningRule(
            made[link.target.connection], link.target.learning_rule_type
        )
    else:
        target = entries.get(link.target, made[link.target])
    keywords = {"synapse": link.synapse, "label": origin.label, "seed": origin.seed}
    if not link.linear:
        source = _view(made[origin.pre_obj], origin.pre_slice)
        target = _view((made | entries).get(origin.post_obj, target), origin.post_slice)
        for name in "function", "transform", "solver", "learning_rule_type":
            keywords[name] = getattr(origin, name)
    elif has_neurons(source) and not isinstance(source, Neurons):
        # Only the function's size matters, since the decoders are given.
        zeros = np.zeros((len(form), source.dimensions))
        keywords["function"] = functools.partial(np.dot, zeros)
        keywords["solver"] = nengo.solvers.NoSolver(form.T)
    else:
        keywords["transform"] = _transform(form)
    return nengo.Connection(source, target, **keywords)


def _transform(form: Form) -> np.ndarray | nengo.transforms.Transform:
    if chains.is_convolution(form) or not sparse.issparse(form):
        return form
    # By indices, since SciPy's own matrices do not unpickle across its versions.
    entries = form.tocoo()
    indices = np.stack([entries.row, entries.col], axis=1)
    return nengo.Sparse(form.shape, indices=indices, init=entries.data)
