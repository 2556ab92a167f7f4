"""The benchmarks by name, in sections that each make one table."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from nengo_dl.benchmarks import (
    batched,
    brain,
    compiling,
    own_code,
    scaling,
    simulation,
    spike_trains,
    spiking,
    stepping,
    sweep,
)
from nengo_dl.benchmarks.irregular import NETWORKS
from nengo_dl.benchmarks.jobs import JOBS
from nengo_dl.benchmarks.workloads import WORKLOADS
from nengo_dl.tables import Table

Row = dict[str, Any]


@dataclass(frozen=True)
class Section:
    """``measure(name, engine)`` gives rows, whose columns ``legend`` explains."""

    title: str
    names: tuple[str, ...]
    measure: Callable[[str, str | None], list[Row]]
    legend: tuple[str, ...]

    def table(self, rows: list[Row]) -> Table:
        notes = list(self.legend)
        for column in ("speedup", "speedup_64"):
            if ratios := [row[column] for row in rows if column in row]:
                notes.append(
                    f"{column}: geometric mean {geometric_mean(ratios):.1f}, "
                    f"lowest {min(ratios):.1f}."
                )
        return Table(self.title, rows[0], [row.values() for row in rows], notes)


_SIMULATION = (
    f"us: warm microseconds a step, the best of {simulation.REPEATS} runs of "
    f"{simulation.WARM_STEPS} steps. mib: peak memory.",
    "speedup: our float32 beside Nengo's float64. speedup_64: both in float64.",
    "first_s: from the start of a process to the end of one simulated second, with "
    "imports and compilation, and the decoder cache off.",
    "rms_32: our float32 output's error over that second, relative to Nengo's output. "
    f"max_64: the largest error in float64, over {simulation.EXACT_STEPS} steps.",
)
_CLOSED = ("closed_loop", simulation.STEPPED)

SECTIONS = {
    "open": Section(
        "Open-loop workloads",
        tuple(name for name in WORKLOADS if name not in _CLOSED),
        simulation.compare,
        _SIMULATION,
    ),
    "closed": Section("Python at every step", _CLOSED, simulation.compare, _SIMULATION),
    "varied": Section(
        "Irregular, mixed-neuron and nengo-spa networks",
        tuple(NETWORKS),
        simulation.compare,
        _SIMULATION,
    ),
    "own": Section(
        "Users' own neurons, synapses, rules and nodes",
        tuple(own_code.OWN_CODE),
        simulation.compare,
        _SIMULATION,
    ),
    "habits": Section(
        "Users' own code in other habits",
        tuple(own_code.HABITS),
        simulation.compare,
        _SIMULATION,
    ),
    "impure": Section(
        "Users' own code that keeps state in Python",
        tuple(own_code.IMPURE),
        simulation.compare,
        _SIMULATION,
    ),
    "explained": Section(
        "What explain says that a step costs, beside a run",
        ("explain",),
        simulation.beside_explain,
        ("us: warm microseconds a step. ratio: explained_us over that.",),
    ),
    "step": Section(
        "One call of step(), with each neuron type",
        ("single_steps",),
        stepping.single_steps,
        (
            "us: warm microseconds a call. trained_us: the same after fit and predict.",
            "speedup: Nengo's time over the longer. ratio: after over before.",
        ),
    ),
    "python": Section(
        "Code that stays in Python, beside nengo.Simulator(optimize=False)",
        tuple(stepping.IN_PYTHON),
        stepping.runs,
        ("us: warm microseconds a step.",),
    ),
    "noise": Section(
        "Networks with noise processes",
        tuple(stepping.NOISY),
        stepping.runs,
        ("us: warm microseconds a step.",),
    ),
    "batched": Section(
        "Batched jobs, beside TensorFlow written by hand",
        tuple(JOBS),
        batched.compare,
        (
            "ms: warm milliseconds a minibatch. ratio: ours over by hand.",
            "first_s: from Simulator(net) to the end of the first pass over the data.",
        ),
    ),
    "spikes": Section(
        "A recurrent spiking network on spike trains, beside JAX written by hand",
        ("spike_trains",),
        spike_trains.compare,
        ("ms: warm milliseconds a minibatch. faster: by hand over ours.",),
    ),
    "compile": Section(
        f"{compiling.ENSEMBLES} ensembles of different sizes, beside equal ones",
        ("unequal",),
        compiling.unequal,
        ("s: from Simulator(net) to the end of the first training step.",),
    ),
    "shapes": Section(
        f"Inputs of {compiling.LENGTHS} different lengths",
        ("lengths",),
        compiling.by_length,
        (
            "each: the memory that a new length keeps, and the seconds that it takes.",
            "late: in the second half.",
        ),
    ),
    "size": Section(
        "Ensembles of 100 neurons, each decoded into two others",
        tuple(scaling.SIZES),
        scaling.by_size,
        (
            "build_s: Nengo's builder, as we call it. plan_s: all else up to the end "
            "of the first step; plan_ms_each divides it by the ensembles.",
            "ns: warm nanoseconds a neuron and step. mib: peak memory.",
        ),
    ),
    "build": Section(
        "The wait for a first result, beside Nengo's builder alone",
        tuple(brain.BUILDS),
        brain.first_result,
        (
            f"first_s: from Simulator(net) to the end of {brain.STEPS} steps, with the "
            "decoder cache off. ratio: that over nengo_build_s. mib: peak memory.",
        ),
    ),
    "whole": Section(
        "The step of a whole brain",
        ("brain",),
        brain.step,
        (
            "us: warm microseconds a step. ns: nanoseconds a neuron and step.",
            f"one_core_bound_ns: the time in which NumPy moves the {brain.BYTES_MOVED} "
            "bytes that a neuron needs.",
        ),
    ),
    "study": Section(
        "A sweep, beside a loop over nengo.Simulator",
        ("sweep",),
        sweep.beside_a_loop,
        ("s: seconds for all cases, building included. rms_32: relative error.",),
    ),
    "spiking": Section(
        "Sparse spiking networks, beside Brian2 in C++ standalone mode",
        tuple(spiking.NETWORKS),
        spiking.beside_brian2,
        (
            "us: microseconds a step on one core, in float32. us_64: in float64, as "
            "Brian2 is. us_2_cores: in float32, on two cores.",
            "hz: the mean rate over the second half. BRIAN2_PYTHON names the "
            "interpreter that has Brian2.",
        ),
    ),
    "events": Section(
        "The cuba network with every spike recorded",
        ("recorded",),
        spiking.by_size,
        ("ns_per_event: all of the time, by synaptic event. mib: peak memory.",),
    ),
    "length": Section(
        "Memory of long runs", ("memory",), scaling.by_length, ("mib: peak memory.",)
    ),
}
DEFAULT = ("open", "closed", "varied")


def select(names: list[str]) -> dict[str, list[str]]:
    """The benchmarks that ``names`` stand for, by section."""
    chosen = {
        key: [name for name in section.names if {"all", key, name} & set(names)]
        for key, section in SECTIONS.items()
    }
    return {key: some for key, some in chosen.items() if some}
