"""
Check a GPU: run the contract test on it, then time it beside ``nengo.Simulator``.

It uses Keras' default device, on either backend. The contract test needs pytest.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nengo
import numpy as np

import nengo_dl
from nengo_dl.benchmarks.fresh import best_of, in_fresh_process
from nengo_dl.benchmarks.irregular import NETWORKS, random_graph
from nengo_dl.benchmarks.workloads import WORKLOADS
from nengo_dl.engines.graph import backends
from nengo_dl.tables import Table

FACTORIES = {**WORKLOADS, **NETWORKS, "million": lambda: random_graph(10_000)}
DEFAULT = ("integrator", "cconv", "pes", "basal_ganglia", "million")
COMPARED_STEPS, TIMED_STEPS = 100, {"nengo": 100, "ours": 2000}
COLUMNS = ("network", "neurons", "Nengo, us", "ours, us", "speedup", "RMS difference")


@dataclass(frozen=True)
class GpuFigures:
    """One simulator on one network."""

    n_neurons: int
    warm_us: float
    output: np.ndarray


def _describe_device() -> tuple[str, str]:
    import keras

    backend = backends.current()
    device = backend.devices()[0]
    name = backend.device_name(device)
    return (
        device,
        f"{name} ({device}), Keras {keras.version()} on {keras.backend.backend()}",
    )


def _measure(name: str, who: str, device: str) -> GpuFigures:
    net, start = FACTORIES[name](), time.perf_counter()
    if who == "nengo":
        sim = nengo.Simulator(net, progress_bar=False)
    else:
        sim = nengo_dl.Simulator(net, device=device, engine="graph", progress_bar=False)

    def run(n_steps: int) -> np.ndarray:
        sim.clear_probes()
        sim.run_steps(n_steps)
        return np.array(sim.data[net.probe])

    with sim:
        output = run(COMPARED_STEPS)
        print(
            f"{name}, {who}: first result in {time.perf_counter() - start:.0f} s",
            flush=True,
        )
        seconds = best_of(3, lambda: run(TIMED_STEPS[who]))
    return GpuFigures(net.n_neurons, 1e6 * seconds / TIMED_STEPS[who], output)


def compare(name: str, device: str) -> tuple[object, ...]:
    """A row of the table. The two simulators run at once, on the CPU and the device."""
    with ThreadPoolExecutor() as pool:
        peer, ours = pool.map(
            lambda who: in_fresh_process(_measure, name, who, device), ("nengo", "ours")
        )
    error = np.linalg.norm(ours.output - peer.output) / np.linalg.norm(peer.output)
    speedup = peer.warm_us / ours.warm_us
    return name, ours.n_neurons, peer.warm_us, ours.warm_us, speedup, float(error)


def contract_holds() -> bool:
    """Whether the graph gives Nengo's answers for every kernel."""
    tests = Path(nengo_dl.__file__).parent / "tests" / "test_contract.py"
    options = ["-q", "--tb=line", "-p", "no:nengo", "-k", "graph and not native"]
    return subprocess.call([sys.executable, "-m", "pytest", str(tests), *options]) == 0


def main(argv: list[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    parser = argparse.ArgumentParser(
        "python -m nengo_dl.benchmarks.gpu", description=__doc__
    )
    parser.add_argument("networks", nargs="*", help=f"by default: {' '.join(DEFAULT)}")
    parser.add_argument("--no-contract", action="store_true", help="only time")
    parser.add_argument("--allow-cpu", action="store_true", help="run with no GPU")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.networks if name not in FACTORIES]:
        parser.error(f"unknown networks {unknown}; choose from {list(FACTORIES)}")
    # Otherwise each process would claim most of the device's memory when it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

    device, description = in_fresh_process(_describe_device)
    print(description, flush=True)
    if not device.startswith("gpu") and not args.allow_cpu:
        parser.error("Keras sees no GPU. Install the gpu extra, or JAX with CUDA.")
    passed = args.no_contract or contract_holds()
    rows = [compare(name, device) for name in args.networks or DEFAULT]
    print(Table(f"Warm time per step, float32: {description}", COLUMNS, rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
