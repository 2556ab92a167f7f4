"""A step compiled in pieces, for a backend that cannot compile it whole."""

from collections.abc import Collection, Sequence
from itertools import groupby

from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.stage import Stage, live_in, pick, run_stages


def without_gradient(values: Values) -> Values:
    """Values on which no tape will record what is done."""
    return {key: ops.stop_gradient(value) for key, value in values.items()}


def compile_segments(
    stages: Sequence[Stage], results: Collection[str], constants: Collection[str]
) -> list[Stage]:
    """
    The stages, with each run of those that XLA takes replaced by one compiled stage.

    Only ``results`` are sure to be written, and ``constants`` get no gradient.
    """
    runs = [list(run) for _, run in groupby(stages, lambda stage: stage.place == "xla")]
    needed = set(results)
    compiled: list[Stage] = []
    for run in reversed(runs):
        writes = [key for stage in run for key in stage.writes if key in needed]
        if run[0].place != "xla":
            compiled += reversed(run)
        elif writes:
            compiled.append(_compile(run, tuple(dict.fromkeys(writes)), constants))
        needed.update(live_in(run))
    return compiled[::-1]


def _compile(
    stages: list[Stage], writes: tuple[str, ...], constants: Collection[str]
) -> Stage:
    """
    One stage whose gradient computes it again.

    Otherwise every intermediate value would be an output, and nothing could be fused.
    """
    backend, reads = backends.current(), tuple(live_in(stages))
    sources = [key for key in reads if key not in constants]
    targets = [key for key in writes if key not in constants]

    def compute(given: Values) -> Values:
        return pick(run_stages(stages, given), writes)

    def differentiate(given: Values, slopes: Values) -> Values:
        return backend.pull_back(
            lambda x: compute(given | x), pick(given, sources), slopes
        )

    forward = backend.function(compute, xla=True)
    backward = backend.function(differentiate, xla=True)

    def run(values: Values) -> Values:
        given = without_gradient(pick(values, reads))
        results = forward(given)
        return results | backend.attach_gradient(
            pick(values, sources), pick(results, targets), given, backward
        )

    return Stage(run, reads, writes)
