"""Builds an export as a user would, with a program of its own, and runs it."""

import re
import subprocess

import numpy as np

STRICT = "-std=c99 -pedantic -Wall -Wextra -Werror".split()
SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all".split()

MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

int main(int argc, char **argv)
{{
    /* On the heap and apart, so that the sanitizer sees each array's ends. */
    model_state *state = malloc(sizeof *state);
    const size_t sizes[] = {{{sizes}}}, count = sizeof sizes / sizeof *sizes;
    float *a[sizeof sizes / sizeof *sizes];
    for (size_t k = 0; k < count; k++) a[k] = malloc(sizes[k] * sizeof(float));
    memset(state, 0xFF, sizeof *state);
    model_reset(state);
    for (int step = 0; step < atoi(argv[argc - 1]); step++) {{
        size_t k = 0;
        for (; k != {n_inputs}; k++)
            if (fread(a[k], sizeof(float), sizes[k], stdin) != sizes[k]) return 1;
        model_step(state, {arguments});
        for (; k < count; k++) fwrite(a[k], sizeof(float), sizes[k], stdout);
    }}
    for (size_t k = 0; k < count; k++) free(a[k]);
    free(state);
    return 0;
}}
"""


def run(source, n_steps, *inputs, flags=SANITIZED):
    """The outputs of ``model.c``, for (steps, size) inputs."""
    header = source.with_suffix(".h").read_text(encoding="utf-8")
    sizes = list(map(int, re.findall(r"^#define \w+_SIZE (\d+)", header, re.M)))
    main, program = source.with_name("main.c"), source.with_name("main")
    main.write_text(
        MAIN.format(
            sizes=", ".join(map(str, sizes)),
            n_inputs=len(inputs),
            arguments=", ".join(f"a[{k}]" for k in range(len(sizes))),
        )
    )
    command = ["cc", *STRICT, *flags, main, source, "-lm", "-o", program]
    subprocess.run(command, check=True)
    data = np.hstack([np.zeros((n_steps, 0)), *inputs]).astype("float32").tobytes()
    done = subprocess.run([program, str(n_steps)], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    values = np.frombuffer(done.stdout, "float32").reshape(n_steps, -1)
    return np.split(values, np.cumsum(sizes[len(inputs) : -1]), axis=1)
