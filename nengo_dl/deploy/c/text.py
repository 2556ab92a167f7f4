"""The two files: the header, with the interface, and the source."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nengo_dl.deploy.c.groups import write_group
from nengo_dl.deploy.c.step import StepWriter
from nengo_dl.deploy.naming import describe_state
from nengo_dl.expr import c
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.plan.names import distinct_names
from nengo_dl.plan.plan import Buffer

FORMAT_VERSION = 1

# Upper estimates for a Cortex-M4, from builds with GCC 12 at -Os and -O2, and newlib.
_STACK_BYTES, _STACK_BYTES_PER_POINTER = 384, 8
_CODE_BYTES_PER_SYMBOL = 4
_CODE_BYTES_PER_FUNCTION = 1024
_SOFT_DOUBLE_BYTES = 4096
_LIBM = (
    r"\b(a?sin|a?cos|a?tan[h2]?|exp2?|expm1|log[b]?|log1p|pow|fmod|erf|sqrt|fm..)f?\("
)


@dataclass(frozen=True)
class CFiles:
    """The text of both files, and their bytes of RAM and flash, by what each is for."""

    name: str
    header: str
    source: str
    ram: Counter[str]
    flash: Counter[str]


def identifier(text: str) -> str:
    """``text`` in the characters of a C name."""
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def quoted(text: str) -> str:
    """``text`` in quotes, with escapes for all that could end or extend a comment."""

    def escaped(match: re.Match[str]) -> str:
        plain = match[0].isprintable() and match[0] not in '"\\*?'
        return match[0] if plain else f"\\x{{{ord(match[0]):x}}}"

    return '"' + re.sub(r'[^ -~]|["\\]|(?<=/)\*|\*(?=/)|(?<=\?)\?', escaped, text) + '"'


def _describe(port: Input | Output, kind: str, size: int) -> str:
    named = f"{kind} {quoted(port.label)}" if port.label else f"unlabelled {kind}"
    known = "" if port.name == port.label else f", named {quoted(port.name)}"
    return f"{size} value{'s' * (size != 1)}, {named}{known}"


def write_files(
    step: StepWriter,
    fed: Sequence[Input],
    start: Mapping[Buffer, np.ndarray],
    stem: str,
) -> CFiles:
    """The files ``stem.h`` and ``stem.c``, for a state that begins as ``start``."""
    plan, code, name = step.plan, step.code, identifier(stem)
    name = name if name[0].isalpha() else f"model_{name}"
    probes = plan.circuit.outputs
    ins = _argument_names("in", fed)
    outs = _argument_names("out", probes)
    for node, buffer in zip(plan.circuit.inputs, plan.inputs, strict=True):
        if node in fed:
            code.pointers[buffer] = ins[fed.index(node)]
        else:
            step.known[buffer] = step.simulation.hosts.level(node).astype(float)

    kept, declared = 0, []
    for i, buffer in enumerate(_state_buffers(step)):
        code.pointers[buffer] = f"s{i}"
        declared.append((f"s{i}", f"state->kept + {kept}"))
        value = code.lookup(start[buffer], "i", "initial state")
        each = f"for (int32_t i = 0; i < {buffer.size}; i++)"
        code.add(f"{each} state->kept[{kept} + i] = {value};")
        kept += buffer.size
    reset = code.take_lines()
    _write_step(step, outs)
    body = code.take_lines()
    scratch = code.packed_scratch()
    declared += [(x.name, f"state->work + {x.start}") for x in scratch]
    used = set(re.findall(r"\w+", "\n".join(body)))
    work = max((x.start + x.size for x in scratch), default=0)

    real = "float" if code.dtype == "float32" else "double"
    arguments = [f"const float *{x}" for x in ins] + [f"float *{x}" for x in outs]
    signature = (
        f"void {name}_step(\n    "
        + ",\n    ".join([f"{name}_state *state", *arguments])
        + ")"
    )
    functions = "\n".join(
        [
            *(f"{helper}\n" for helper in code.helpers),
            f"void {name}_reset({name}_state *state)\n{{\n    state->step = 0;",
            *reset,
            f"}}\n\n{signature}\n{{",
            *(f"    real *const {x} = {place};" for x, place in declared if x in used),
            *(f"    (void){x};" for x in ins if x not in used),
            "    state->step += 1;",
            *body,
            "}\n",
        ]
    )
    definitions = "\n\n".join([f"typedef {real} real;", *code.tables, functions])

    macro = name.upper()
    sizes = [node.size for node in fed] + [probe.signal.size for probe in probes]
    kinds = ["node"] * len(fed) + ["probe"] * len(probes)
    ends: list[Input | Output] = [*fed, *probes]
    ports = list(zip([*ins, *outs], ends, kinds, sizes, strict=True))
    constants = [n for n in plan.circuit.inputs if n.size and n not in fed]
    build = f"0x{zlib.crc32(definitions.encode()):08X}"
    header = [
        "/* A Nengo network in C99, written by nengo_dl. Link it with libm. */",
        f"#ifndef {macro}_NENGO_H\n#define {macro}_NENGO_H\n\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        f"#define {macro}_FORMAT {FORMAT_VERSION}\n#define {macro}_BUILD {build}",
        f"#define {macro}_DT {c.literal(plan.circuit.dt, 'float64')} /* seconds */",
        *(f"#define {macro}_{x.upper()}_SIZE {size}" for x, _, _, size in ports),
        "\n/* All the memory of one running copy: too much for a small stack. */",
        "typedef struct {\n    uint64_t step; /* steps since the reset */",
        f"    {real} kept[{max(kept, 1)}]; /* from step to step */",
        f"    {real} work[{max(work, 1)}]; /* within a step */\n}} {name}_state;\n",
        "/* Go to the initial state, and forget what was learned since the export. */",
        f"void {name}_reset({name}_state *state);\n",
        f"/*\n * Advance by {macro}_DT.",
        " * The arrays must not overlap. An output may be NULL.\n *",
        *(f" * {x}: {_describe(port, kind, n)}" for x, port, kind, n in ports),
        *[" *\n * These nodes were taken as constants:"] * bool(constants),
        *(f" *   {_describe(node, 'node', node.size)}" for node in constants),
        f" */\n{signature};\n",
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    source = [
        "/* A Nengo network in C99, written by nengo_dl. See its header. */",
        f'#include "{stem}.h"\n\n#include <math.h>\n',
        f"#if {macro}_BUILD != {build}",
        '#error "This file and its header come from different exports."\n#endif\n',
        definitions,
    ]

    itemsize, ram = np.dtype(code.dtype).itemsize, Counter[str]()
    for state, span in plan.named_state.items():
        ram[describe_state(plan.circuit, state)] += span.size * itemsize
    ram["values within a step"] = work * itemsize
    struct = 8 + -(-(max(kept, 1) + max(work, 1)) * itemsize // 8) * 8
    stack = _STACK_BYTES + _STACK_BYTES_PER_POINTER * (len(declared) + len(ports))
    ram["the stack and the step count"] = struct - ram.total() + stack
    flash = code.flash + Counter({"code, estimated": _code_bytes(functions, real)})
    return CFiles(name, "\n".join(header), "\n".join(source), ram, flash)


def _argument_names(prefix: str, ports: Sequence[Input | Output]) -> list[str]:
    names = distinct_names([port.name for port in ports], clean=identifier)
    return [f"{prefix}_{name}" for name in names]


def _state_buffers(step: StepWriter) -> list[Buffer]:
    """All state, with a group's residuals after its other buffers."""
    return [
        buffer
        for group in (*step.plan.groups, *step.plan.updates)
        for name, buffer in sorted(
            group.outputs.items(), key=lambda x: x[0].endswith(RESIDUAL)
        )
        if buffer.initial is not None
    ]


def _write_step(step: StepWriter, outputs: list[str]) -> None:
    plan, code = step.plan, step.code

    def read_out(late: bool) -> None:
        for name, readout in zip(outputs, plan.readouts, strict=True):
            if readout.late == late:
                code.begin("Output")
                with code.block(f"if ({name})"):
                    step.sums(readout.value).store(code, name, step.int8, "(float)")

    for group in plan.groups:
        code.begin(type(group.kind).__name__)
        given = {name: step.sums(linear) for name, linear in group.inputs.items()}
        write_group(group.kind, group, given, step)
    read_out(late=False)
    for group, kept in zip(plan.updates, step.update_inputs(), strict=True):
        code.begin(f"{type(group.kind).__name__}, for the next step")
        write_group(group.kind, group, kept, step)
    read_out(late=True)


def _code_bytes(functions: str, real: str) -> int:
    """More than a compiler should make of the statements, with the libm they call."""
    symbols = len(re.findall(r"[-+*/%<>?\[=]+", functions))
    # A compiler makes calls of its own to clear memory and to divide the step count.
    calls = len(set(re.findall(_LIBM, functions))) + 1 + ("state->step %" in functions)
    # Reducing an angle takes as much code as three functions.
    calls += 3 * bool(re.search(r"\b(sin|cos|tan)f?\(", functions))
    size = symbols * _CODE_BYTES_PER_SYMBOL + calls * _CODE_BYTES_PER_FUNCTION
    doubles = real == "double" or "(double)" in functions
    return round(size * (1.5 if real == "double" else 1)) + doubles * _SOFT_DOUBLE_BYTES
