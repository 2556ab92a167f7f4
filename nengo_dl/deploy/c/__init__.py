"""C99 for microcontrollers: no heap, no global state, and no library but libm."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import count_or_none, not_negative
from nengo_dl._support.messages import listing
from nengo_dl.deploy import trial
from nengo_dl.deploy.c import eight_bits, running
from nengo_dl.deploy.c.step import StepWriter
from nengo_dl.deploy.c.text import CFiles, write_files
from nengo_dl.deploy.naming import describe_operator, refuse_python
from nengo_dl.deploy.softmax import softmax_width
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.values import PlanValues
from nengo_dl.plan import elementwise, kinds
from nengo_dl.plan.plan import Buffer
from nengo_dl.runtime.ports import choose_inputs, choose_outputs
from nengo_dl.runtime.simulation import Simulation

__all__ = ["export"]

_CHECKED_EXAMPLES = 16


def export(
    simulation: Simulation,
    path: Path,
    *,
    inputs: Ports = None,
    outputs: Ports = None,
    weights: Literal["float", "int8"] = "float",
    ram: int | None = None,
    flash: int | None = None,
    sample: Sample = None,
    tolerance: float = 0.02,
) -> Check:
    """Write the source at ``path`` and the header beside it, then compile and run."""
    circuit, option = simulation.circuit, "Simulator.export."
    if not isinstance(weights, str) or weights not in ("float", "int8"):
        message = f"expected 'float' or 'int8', got {weights!r}."
        raise ValidationError(message, attr=option + "weights")
    ram, flash = (
        count_or_none(ram, option + "ram"),
        count_or_none(flash, option + "flash"),
    )
    tolerance = not_negative(tolerance, option + "tolerance", finite=False)
    _check_name(path)
    fed = choose_inputs(circuit, inputs, option + "inputs")
    probes = choose_outputs(circuit, outputs, option + "outputs")
    run = data, shape = trial.sample_data(simulation, sample, fed)
    dtype = "float64" if circuit.settings.dtype == "float64" else "float32"
    copy = simulation.variant(
        probes, 1, None, dtype=dtype, loihi_weights=False, self_contained=True
    )
    refuse_python(copy, fed, softmax=True)
    _refuse_keras(copy)
    in_effect = PlanValues(simulation, copy.plan)
    changed = {p: in_effect.of(p) for p in circuit.parameters}
    changed |= eight_bits.rounded(copy.plan, in_effect) if weights == "int8" else {}
    copy.store.set(changed)

    step = StepWriter(copy, weights == "int8")
    files = write_files(step, fed, _initial_state(copy), path.stem)
    smaller = ", or weights='int8'" if weights == "float" else ""
    _check_fit(files.ram, ram, "ram", "Use fewer neurons, synapses or learning rules")
    _check_fit(files.flash, flash, "flash", f"Use smaller layers{smaller}")
    path.write_text(files.source, encoding="utf-8")
    path.with_suffix(".h").write_text(files.header, encoding="utf-8")

    # The simulator itself is the reference, unless the C is meant to differ from it.
    same = weights == "float" and dtype == circuit.settings.dtype
    check = _check(simulation if same else copy, step, files, path, run, tolerance)
    check = dataclasses.replace(check, ram=files.ram.total(), flash=files.flash.total())
    check = _noting(
        check, f"It needs {check.ram:,} bytes of RAM and {check.flash:,} of flash."
    )
    if weights == "int8":
        full, small = (trial.probed(s, data, probes, shape) for s in (simulation, copy))
        check = _with_cost(
            check, full, small, "seeded values" if sample is None else "the sample"
        )
    return check


def _check_name(path: Path) -> None:
    stem = path.stem
    plain = stem.isprintable() and not set(stem) & set("\"'\\?")
    if not plain or stem.lower() in ("math", "stdint"):
        raise ValidationError(
            f"expected a name that #include can take, got {path.name!r}. Leave out "
            "quotes, backslashes and question marks, and the names of C's own headers.",
            attr="Simulator.export.path",
        )


def _refuse_keras(simulation: Simulation) -> None:
    operators = [
        operator
        for group in simulation.plan.groups
        if isinstance(group.kind, kinds.Compiled)
        for operator in group.members
        if not softmax_width(operator)
    ]
    if operators:
        named = listing(describe_operator(simulation, op) for op in operators)
        raise SimulationError(
            f"C cannot run Keras code, which is in {named}. Build that from Nengo's "
            "objects, as Converter(model, allow_fallback=False) does, or use "
            "format='litert'."
        )


def _initial_state(simulation: Simulation) -> dict[Buffer, np.ndarray]:
    state = {buffer: np.zeros(buffer.size) for buffer in simulation.plan.state}
    for name, value in simulation.store.get_named_state().items():
        span = simulation.plan.named_state[name]
        state[span.buffer][span.start : span.start + span.size] = value[0]
    return state


def _check_fit(
    parts: Counter[str], limit: int | None, option: str, remedy: str
) -> None:
    if limit is not None and parts.total() > limit:
        largest = "".join(f"\n  {n:,}: {part}" for part, n in parts.most_common(5))
        raise ValidationError(
            f"expected at most {limit:,} bytes, and the model needs {parts.total():,}, "
            f"so nothing was written. Its largest parts are{largest}\n{remedy}.",
            attr=f"Simulator.export.{option}",
        )


def _check(
    reference: Simulation,
    step: StepWriter,
    files: CFiles,
    path: Path,
    run: tuple[trial.InputArrays, trial.RunShape],
    tolerance: float,
) -> Check:
    if (compiler := running.find_compiler()) is None:
        return Check(None, "there is no C compiler. Install one, or name one in CC.")
    # Each example of a batch draws other numbers, and the C draws those of the first.
    dynamics = map(elementwise.dynamics_of, step.plan.groups)
    most = 1 if any(d and d.random for d in dynamics) else _CHECKED_EXAMPLES
    shape = min(run[1][0], most), run[1][1]
    data = {port: array[: shape[0]] for port, array in run[0].items()}
    expected = trial.probed(reference, data, step.plan.circuit.outputs, shape)
    sizes = [values.shape[2] for values in expected]
    actual = running.run_c(
        compiler, path, files.name, list(data.values()), sizes, shape
    )
    if not (error := trial.difference(actual, expected)) <= tolerance:
        raise SimulationError(
            f"The C differs from the simulator by {error:.1%}, so nothing was written. "
            "If the network is chaotic, check on fewer steps with sample=..., or "
            f"accept more than tolerance={tolerance}."
        )
    note = f"{Path(compiler[0]).name} compiled it, and it ran beside the simulator."
    return Check(error, note)


def _noting(check: Check, sentence: str) -> Check:
    return dataclasses.replace(check, note=f"{check.note} {sentence}")


def _with_cost(
    check: Check, full: list[np.ndarray], small: list[np.ndarray], data: str
) -> Check:
    cost = trial.difference(small, full)
    before, after = ([x.sum(axis=1).argmax(axis=1) for x in xs] for xs in (full, small))
    moved = int(np.not_equal(before, after).any(axis=0).sum())
    return _noting(
        dataclasses.replace(check, weight_error=cost),
        f"On {data}, 8-bit weights change the outputs by {cost:.2%}, and which is the "
        f"largest in {moved} of {len(full[0])} examples.",
    )
