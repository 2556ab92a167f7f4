"""Files that earlier releases wrote, each with what that release made of it."""

import pickle
import pkgutil
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.tests.storage import stored_networks as stored
from nengo_dl.tests.storage.stored_networks import STEPS, X

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CODE = ("slope", "Charger", "CompiledCharger", "Peak", "SimFading", "wave", "squash")
FILES = sorted(Path(__file__).parent.glob("data/release_*/*.expected.npz"))


def cases(quick=stored.NETWORKS, among=stored.NETWORKS):
    """Compiling a graph takes seconds, so some are left to the long checks."""
    stems = [file.with_name(file.name.partition(".")[0]) for file in FILES]
    return [
        pytest.param(
            stem,
            id=f"{stem.parent.name}-{stem.name}",
            marks=[] if stem.name in quick else pytest.mark.heavy,
        )
        for stem in stems
        if stem.name in among
    ]


@pytest.fixture
def expected(stem):
    if stem.name == "loihi":
        pytest.importorskip("nengo_loihi")
    with np.load(f"{stem}.expected.npz") as file:
        assert all(np.isfinite(values).all() for values in file.values())
        return dict(file)


def load_model(stem):
    code = {name: getattr(stored, name) for name in CODE}
    code[keras.saving.get_registered_name(stored.slope)] = stored.slope
    if stem.name == "loihi":
        code |= vars(pytest.importorskip("nengo_loihi.neurons"))
    return keras.models.load_model(f"{stem}.keras", code)


@pytest.mark.parametrize("stem", cases())
def test_a_pickled_simulator_goes_on_where_it_stood(stem, expected):
    with pickle.loads(Path(f"{stem}.pkl").read_bytes()) as sim:
        assert sim.n_steps == STEPS
        sim.run_steps(STEPS, data={"x": X})
    assert_allclose(stored.recorded(sim), expected["whole"], atol=1e-4)


@pytest.mark.parametrize("stem", cases())
def test_parameters_with_state_go_on_where_they_stood(stem, expected):
    with stored.simulator(stem.name) as sim:
        sim.load_params(stem, include_state=True)
        sim.run_steps(STEPS, data={"x": X})
    assert_allclose(stored.recorded(sim), expected["resumed"], atol=1e-4)


@pytest.mark.parametrize("stem", cases(quick=["users", "learning", "converted"]))
def test_a_keras_file_predicts_and_trains_as_its_model_would_have(stem, expected):
    model = load_model(stem)
    assert_allclose(stored.predicted(model), expected["predicted"], atol=1e-4)
    if "change" in expected:
        assert_allclose(stored.train(model), expected["change"], atol=1e-5)


@pytest.mark.parametrize("stem", cases(quick=["converted"], among=stored.TRAINED))
def test_keras_weights_bring_back_the_state_of_the_optimizer(stem, expected):
    with stored.simulator(stem.name) as sim:
        model = sim.keras_model
        stored.compile_model(model)
        model.optimizer.build(model.trainable_variables)
        model.load_weights(f"{stem}.weights.h5")
        if stem.name != "nir_taus" or stem.parent.name != "release_1":
            assert_allclose(stored.train(model), expected["change"], atol=1e-5)
            return
        change = stored.train(model)
        old = np.concatenate(
            [
                np.repeat(not is_nir_tau(p), p.built.size)
                for bank in sim.tensor_graph.plan.banks
                if bank.trainable
                for p in bank.parameters
            ]
        )
        assert (~old).sum() == 7
        assert_allclose(change[old], expected["change"], atol=1e-5)


def is_nir_tau(parameter):
    kind = getattr(parameter.owner, "neuron_type", None)
    return parameter.attribute == "log_tau" and isinstance(kind, nengo_dl.NirLIF)


@pytest.mark.parametrize(
    "stem", cases(["learning"], ["learning", "layers", "nir_taus"])
)
def test_a_file_in_keras_legacy_format_gives_its_predictions(stem, expected):
    with stored.simulator(stem.name) as sim:
        sim.keras_model.load_weights(f"{stem}.h5")
        found = stored.predicted(sim.keras_model)
    assert_allclose(found, expected["predicted"], atol=1e-4)
    with stored.simulator("converted") as sim:
        with pytest.raises(ValueError, match="does not fit.*Nothing was loaded"):
            sim.keras_model.load_weights(f"{stem}.h5")


@pytest.mark.parametrize("stem", cases(quick=["converted"], among=stored.TRAINED))
def test_load_params_reads_both_kinds_of_keras_file(stem, expected):
    for suffix in (".keras", ".weights.h5"):
        with stored.simulator(stem.name) as sim:
            sim.load_params(f"{stem}{suffix}")
            found = sim.predict_on_batch({"x": X})
            found = stored.flat(found[probe] for probe in sim.model.probes)
        assert_allclose(found, expected["predicted"], atol=1e-4)


MANUAL = """
Converter Converter.register Layer LeakyReLU NetworkLayer NirIF NirLIF Simulator
SoftLIFRate SpikingLeakyReLU TensorNode __copyright__ __version__ configure_settings
from_nir register_kernel tensor_layer
benchmarks.convert_applications benchmarks.convert_mnist benchmarks.gpu benchmarks.mnist
callbacks.IsolateState callbacks.NengoSummaries callbacks.TensorBoard config.get_setting
converter.Diagnosis converter.LayerConverter deploy.Export dists.Glorot dists.He
dists.TruncatedNormal dists.VarianceScaling losses.Regularize losses.nan_mse
neuron_builders.SimNeuronsBuilder neuron_builders.TFNeuronBuilder
simulator.SimulationData tables.Table tensor_graph.TensorGraph tests.nengo_suite
utils.sanitize_name version.copyright version.dev version.name version.version
version.version_info
Simulator.close Simulator.dt Simulator.n_steps Simulator.time Simulator.seed
Simulator.tensor_graph Simulator.keras_model Simulator.node_inputs Simulator.get_name
Simulator.trange Simulator.run Simulator.run_steps Simulator.step Simulator.reset
Simulator.soft_reset Simulator.clear_probes Simulator.explain Simulator.predict
Simulator.predict_on_batch Simulator.compile Simulator.fit Simulator.evaluate
Simulator.check_gradients Simulator.save_params Simulator.load_params
Simulator.list_params Simulator.get_nengo_params Simulator.freeze_params
Simulator.export Simulator.check_loihi Simulator.cost_report Simulator.train
Simulator.loss simulator.SimulationData.detach simulator.SimulationData.get
simulator.SimulationData.get_params TensorNode.output TensorNode.size_in
TensorNode.size_out NetworkLayer.build NetworkLayer.compute_output_spec
NetworkLayer.compute_output_shape NetworkLayer.call NetworkLayer.get_config
NetworkLayer.from_config tensor_graph.TensorGraph.build
tensor_graph.TensorGraph.ensure_built tensor_graph.TensorGraph.io_names
tensor_graph.TensorGraph.banks tensor_graph.TensorGraph.state
tensor_graph.TensorGraph.step_count tensor_graph.TensorGraph.noise_seed
tensor_graph.TensorGraph.noise_calls tensor_graph.TensorGraph.layer_of
tensor_graph.TensorGraph.compile_outside tensor_graph.TensorGraph.scope
tensor_graph.TensorGraph.reset_noise tensor_graph.TensorGraph.settle
tensor_graph.TensorGraph.build_inputs tensor_graph.TensorGraph.compute_output_spec
tensor_graph.TensorGraph.call tensor_graph.TensorGraph.pack
tensor_graph.TensorGraph.initial_state tensor_graph.TensorGraph.simulate
tensor_graph.TensorGraph.get_config tensor_graph.TensorGraph.from_config
tensor_graph.TensorGraph.save_own_variables tensor_graph.TensorGraph.load_own_variables
Converter.convert_calls Converter.get_converter Converter.fall_back Converter.scale_of
Converter.choose_activation Converter.register Converter.verify Converter.diagnose
converter.LayerConverter.convert converter.LayerConverter.convertible
converter.LayerConverter.input_shape converter.LayerConverter.output_shape
converter.LayerConverter.label converter.LayerConverter.get_input_obj
converter.LayerConverter.set_trainable converter.LayerConverter.add_connection
converter.LayerConverter.connect converter.LayerConverter.add_nengo_obj
converter.LayerConverter.add_bias converter.Diagnosis.plot dists.TruncatedNormal.sample
dists.VarianceScaling.sample callbacks.IsolateState.reset
callbacks.IsolateState.on_train_batch_end callbacks.IsolateState.on_test_batch_end
callbacks.IsolateState.on_predict_batch_end deploy.Export.checked tables.Table.column
neuron_builders.TFNeuronBuilder.build_pre neuron_builders.TFNeuronBuilder.step
neuron_builders.TFNeuronBuilder.training_step graph_optimizer.tree_planner
graph_optimizer.greedy_planner graph_optimizer.transitive_planner
graph_optimizer.noop_planner graph_optimizer.order_signals
graph_optimizer.noop_order_signals graph_optimizer.remove_unmodified_resets
graph_optimizer.remove_zero_incs graph_optimizer.remove_identity_muls
graph_optimizer.remove_constant_copies graph_optimizer.remove_reset_incs
""".split()


def test_every_name_in_the_first_manual_is_still_there():
    missing = []
    for name in MANUAL:
        try:
            pkgutil.resolve_name(f"nengo_dl.{name}")
        except (ImportError, AttributeError):
            missing.append(name)
    assert not missing
