"""The names and signatures that scripts for NengoDL 3.6 rely on all exist."""

import inspect
import operator
import subprocess
import sys

import nengo
import pytest

import nengo_dl

NAMES = """
    __version__ __copyright__ __license__
    Simulator TensorNode Layer tensor_layer Converter configure_settings
    SoftLIFRate LeakyReLU SpikingLeakyReLU
    simulator.Simulator simulator.SimulationData
    config.configure_settings config.get_setting
    neurons.SoftLIFRate neurons.LeakyReLU neurons.SpikingLeakyReLU
    dists.TruncatedNormal dists.VarianceScaling dists.Glorot dists.He
    losses.nan_mse losses.Regularize
    callbacks.NengoSummaries callbacks.TensorBoard callbacks.IsolateState
    tensor_node.TensorNode tensor_node.Layer tensor_node.tensor_layer
    converter.Converter converter.LayerConverter
    Converter.register Converter.converters Converter.get_converter
    Simulator.close Simulator.train Simulator.loss simulator.SimulationData.get_params
    graph_optimizer.tree_planner graph_optimizer.greedy_planner
    graph_optimizer.transitive_planner graph_optimizer.noop_planner
    graph_optimizer.order_signals graph_optimizer.noop_order_signals
    graph_optimizer.remove_unmodified_resets graph_optimizer.remove_zero_incs
    graph_optimizer.remove_identity_muls graph_optimizer.remove_constant_copies
    graph_optimizer.remove_reset_incs graph_optimizer.default_simplifications
    neuron_builders.TFNeuronBuilder neuron_builders.SimNeuronsBuilder.TF_NEURON_IMPL
    tensor_graph.TensorGraph utils.tf_gpu_installed utils.sanitize_name
    version.version version.version_info version.name version.dev version.copyright
""".split()

KERAS_STYLE = "n_steps=None, stateful=False, **kwargs"
FILE = "path, include_state=False, include_non_trainable=None"
SIGNATURES = {
    "Simulator": "network, dt=0.001, seed=None, model=None, device=None, "
    "unroll_simulation=1, minibatch_size=None, progress_bar=True",
    "Simulator.run_steps": "n_steps, data=None, progress_bar=None, stateful=True",
    "Simulator.run": "time_in_seconds, **kwargs",
    "Simulator.step": "**kwargs",
    "Simulator.predict": f"x=None, {KERAS_STYLE}",
    "Simulator.predict_on_batch": f"x=None, {KERAS_STYLE}",
    "Simulator.fit": f"x=None, y=None, {KERAS_STYLE}",
    "Simulator.evaluate": f"x=None, y=None, {KERAS_STYLE}",
    "Simulator.compile": "*args, loss=None, metrics=None, loss_weights=None, **kwargs",
    "Simulator.trange": "sample_every=None, dt=None",
    "Simulator.reset": "seed=None, include_trainable=True, include_probes=True, "
    "include_processes=True",
    "Simulator.soft_reset": "include_trainable=False, include_probes=False",
    "Simulator.get_name": "obj",
    "Simulator.get_nengo_params": "nengo_objs, as_dict=False",
    "Simulator.freeze_params": "objs",
    "Simulator.check_gradients": "inputs=None, outputs=None, atol=1e-5, rtol=1e-3",
    "Simulator.save_params": FILE,
    "Simulator.load_params": FILE,
    "configure_settings": "**kwargs",
    "config.get_setting": "model, setting, default=None, obj=None",
    "SoftLIFRate": "sigma=1.0, **lif_args",
    "LeakyReLU": "negative_slope=0.3, amplitude=1, **kwargs",
    "SpikingLeakyReLU": "negative_slope=0.3, amplitude=1, **kwargs",
    "dists.TruncatedNormal": "mean=0, stddev=1, limit=None",
    "dists.TruncatedNormal.sample": "n, d=None, rng=None",
    "dists.VarianceScaling": "scale=1, mode='fan_avg', distribution='uniform'",
    "dists.VarianceScaling.sample": "n, d=None, rng=None",
    "dists.Glorot": "scale=1, distribution='uniform'",
    "dists.He": "scale=1, distribution='normal'",
    "losses.nan_mse": "y_true, y_pred",
    "losses.Regularize": "order=2, axis=None",
    "callbacks.NengoSummaries": "log_dir, sim, objects",
    "callbacks.IsolateState": "sim",
    "TensorNode": "tensor_func, shape_in=Default, shape_out=Default, "
    "pass_time=Default, label=Default",
    "Layer": "layer_func",
    "Layer.__call__": "input, transform=None, shape_in=None, synapse=None, "
    "return_conn=False, **layer_args",
    "tensor_layer": "input, layer_func, **kwargs",
    "Converter": "model, allow_fallback=True, inference_only=False, "
    "max_to_avg_pool=False, split_shared_weights=False, swap_activations=None, "
    "scale_firing_rates=None, synapse=None, temporal_model=False",
    "Converter.verify": "training=False, inputs=None, atol=1e-8, rtol=1e-5",
    "converter.LayerConverter": "layer, converter",
    "converter.LayerConverter.convert": "node_id",
    "converter.LayerConverter.convertible": "layer, converter",
    "converter.LayerConverter.add_nengo_obj": "node_id, biases=None, activation=None",
    "converter.LayerConverter.add_connection": "node_id, obj, input_idx=0, "
    "trainable=False, **kwargs",
    "converter.LayerConverter.get_input_obj": "node_id, tensor_idx=0",
    "converter.LayerConverter.set_trainable": "obj, trainable",
    "converter.LayerConverter.input_shape": "node_id, full_shape=False",
    "converter.LayerConverter.output_shape": "node_id, full_shape=False",
}


def parameters(function):
    if inspect.isclass(function):
        function = function.__init__
    found = inspect.signature(function).parameters.values()
    return [parameter for parameter in found if parameter.name != "self"]


@pytest.mark.parametrize("name", NAMES)
def test_an_old_name_exists(name):
    parent, _, last = name.rpartition(".")
    assert hasattr(operator.attrgetter(parent)(nengo_dl) if parent else nengo_dl, last)


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_the_old_signature_took_means_the_same(name):
    old = parameters(eval(f"lambda {SIGNATURES[name]}: 0", {"Default": nengo.Default}))
    new = parameters(operator.attrgetter(name)(nengo_dl))

    for place, was in enumerate(old):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            assert was.kind in [now.kind for now in new]
            continue
        by_name = {now.name: now for now in new}
        now = new[place] if was.kind == was.POSITIONAL_OR_KEYWORD else by_name[was.name]
        assert (now.name, now.kind) == (was.name, was.kind)
        assert was.default in (was.empty, now.default)
    for now in new:
        if now.name not in [was.name for was in old]:
            variadic = now.kind in (now.VAR_POSITIONAL, now.VAR_KEYWORD)
            assert variadic or now.default is not now.empty, f"{now} must be optional"


PLAIN_SIMULATION = """
import os, sys, warnings
import nengo, numpy
before = dict(os.environ), numpy.random.get_state()[1].tolist()
import nengo_dl
assert before == (dict(os.environ), numpy.random.get_state()[1].tolist())
with nengo.Network() as net:
    nengo.Probe(nengo.Ensemble(5, 1))
with nengo_dl.Simulator(net) as sim:
    sim.run_steps(3)
print([name for name in ("keras", "tensorflow", "jax") if name in sys.modules])
"""


def test_a_plain_simulation_imports_no_framework_and_prints_nothing():
    command = [sys.executable, "-c", PLAIN_SIMULATION]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
