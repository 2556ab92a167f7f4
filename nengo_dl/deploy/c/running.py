"""Compiles an export with this machine's C compiler, and runs it on arrays."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nengo.exceptions import SimulationError

_DRIVER = """\
#include <stdio.h>
#include "{stem}.h"

static {name}_state state;
static float x[{size_in} + 1], y[{size_out}];

int main(void)
{{
    FILE *in = fopen("inputs", "rb"), *out = fopen("outputs", "wb");
    if (!in || !out) return 1;
    for (long i = 0; i < {n_examples}L * {n_steps}; i++) {{
        if (i % {n_steps} == 0) {name}_reset(&state);
        if (fread(x, sizeof *x, {size_in}, in) != {size_in}) return 1;
        {name}_step(&state, {arguments});
        if (fwrite(y, sizeof *y, {size_out}, out) != {size_out}) return 1;
    }}
    return fclose(in) || fclose(out);
}}
"""


def find_compiler() -> list[str] | None:
    """The command in ``CC``, or else the first of the usual ones that is installed."""
    named = shlex.split(os.environ.get("CC", ""))
    commands = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if shutil.which(command[0])), None)


def run_c(
    compiler: Sequence[str],
    source: Path,
    name: str,
    inputs: Sequence[np.ndarray],
    sizes: Sequence[int],
    shape: tuple[int, int],
) -> list[np.ndarray]:
    """The outputs, of these ``sizes``, for inputs of ``shape`` = (examples, steps)."""
    starts_in = np.cumsum([0, *(x.shape[2] for x in inputs)])
    starts_out = np.cumsum([0, *sizes])
    arguments = [f"x + {n}" for n in starts_in[:-1]] + [
        f"y + {n}" for n in starts_out[:-1]
    ]
    driver = _DRIVER.format(
        stem=source.stem,
        name=name,
        size_in=starts_in[-1],
        size_out=starts_out[-1],
        n_examples=shape[0],
        n_steps=shape[1],
        arguments=", ".join(arguments),
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "driver.c").write_text(driver, encoding="utf-8")
        with open(folder / "inputs", "wb") as file:
            for example in zip(*inputs, strict=True):
                np.concatenate(example, axis=1).astype(np.float32).tofile(file)
        source = source.absolute()
        flags = ["-std=c99", "-O1", "-iquote", str(source.parent), "-o", "driver"]
        _call([*compiler, *flags, "driver.c", str(source), "-lm"], folder)
        _call([str(folder / "driver")], folder)
        outputs = np.fromfile(folder / "outputs", np.float32).reshape(*shape, -1)
    return np.split(outputs, starts_out[1:-1], axis=2)


def _call(command: list[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        problem = done.stderr.decode(errors="replace") or f"status {done.returncode}"
        if not done.returncode:
            return
    except OSError as error:
        problem = str(error)
    raise SimulationError(
        f"{Path(command[0]).name} failed on the exported C, so nothing was written. "
        f"If CC is set, it must compile for this machine.\n{problem[-1500:]}"
    )
