"""
Spike trains to classify, a recurrent spiking network, and the same by hand in JAX.

Sizes are part of the definition. Data is 0 or 1, of shape (examples, steps, channels),
with integer labels of shape (examples,).
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nengo_dl.benchmarks.fresh import best_of, in_fresh_process, in_peer_process

STEPS, CHANNELS, HIDDEN, CLASSES, BATCH = 250, 700, 256, 20, 64
DT, TAU_SYN, TAU_RC, TAU_OUT, GAIN, RATE = 0.001, 0.005, 0.02, 0.02, 20.0, 2e-3
Labelled = tuple[np.ndarray, np.ndarray]


def digits(n: int, seed: int) -> Labelled:
    """Words like the Spiking Heidelberg Digits: the same four sounds, in 20 orders."""
    language, rng = np.random.RandomState(0), np.random.RandomState(seed)
    sweeps = language.uniform(
        80, CHANNELS - 80, (4, 3, 2)
    )  # sound, formant, from and to
    words = language.permutation(list(itertools.permutations(range(4))))[:CLASSES]
    x, y = np.zeros((n, STEPS, CHANNELS), "uint8"), rng.permutation(n) % CLASSES
    for spikes, word in zip(x, words[y], strict=True):
        lengths = rng.uniform(0.6, 1.4, 4) * rng.uniform(28, 42)  # each sound is warped
        edges = rng.uniform(0, 30) + np.cumsum([0, *lengths])
        count = int(1800 * rng.uniform(0.7, 1.3))
        place, phase = rng.randint(4, size=count), rng.rand(count)
        voice = sweeps + rng.normal(0, 20) + rng.normal(0, 20, sweeps.shape)
        first, last = voice[word[place], rng.randint(3, size=count)].T
        t = edges[place] + phase * lengths[place] + rng.normal(0, 3, count)
        channel = first + phase * (last - first) + rng.normal(0, 15, count)
        spikes[
            t.astype(int).clip(0, STEPS - 1), channel.astype(int).clip(0, CHANNELS - 1)
        ] = 1
        spikes[rng.randint(STEPS, size=900), rng.randint(CHANNELS, size=900)] = 1
    return x, y


def _weights(channels: int, classes: int) -> list[np.ndarray]:
    """Input, recurrent and readout weights, each of shape (from, to)."""
    rng = np.random.RandomState(0)
    sizes = (channels, HIDDEN, 1.0), (HIDDEN, HIDDEN, 0.2), (HIDDEN, classes, 1.0)
    return [
        rng.normal(0, scale / m**0.5, (m, n)).astype("float32") for m, n, scale in sizes
    ]


def recurrent() -> Any:
    """A network of 700 inputs, 256 recurrent LIF neurons and 20 leaky outputs."""
    import nengo

    import nengo_dl

    w_in, w_rec, w_out = _weights(CHANNELS, CLASSES)
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(surrogate=True)
        net.source, output = nengo.Node(np.zeros(CHANNELS)), nengo.Node(size_in=CLASSES)
        # Default gains, and spikes of height 1 / dt, make the gradient overflow.
        lif = nengo.LIF(
            tau_rc=TAU_RC, amplitude=DT, initial_state={"voltage": np.zeros(HIDDEN)}
        )
        gain, bias = np.full(HIDDEN, GAIN), np.zeros(HIDDEN)
        pool = nengo.Ensemble(HIDDEN, 1, neuron_type=lif, gain=gain, bias=bias).neurons
        nengo.Connection(net.source, pool, transform=w_in.T, synapse=TAU_SYN)
        nengo.Connection(pool, pool, transform=w_rec.T, synapse=TAU_SYN)
        nengo.Connection(pool, output, transform=w_out.T, synapse=TAU_OUT)
        net.probe = nengo.Probe(output)
    return net


def ours(x: np.ndarray, y: np.ndarray) -> tuple[Callable, Callable]:
    """One epoch of training, and one of inference, on ``recurrent()``."""
    import keras

    import nengo_dl

    def loss(labels: Any, outputs: Any) -> Any:
        logits = GAIN * keras.ops.mean(outputs, axis=1)
        return keras.ops.sparse_categorical_crossentropy(labels[:, 0, 0], logits, True)

    sim = nengo_dl.Simulator(recurrent(), minibatch_size=BATCH, progress_bar=False)
    sim.compile(keras.optimizers.Adam(RATE), loss=loss)
    labels = y[:, None, None]
    return lambda: sim.fit(x, labels, shuffle=False, verbose=0), lambda: sim.predict(
        x, verbose=0
    )


def by_hand(x: np.ndarray, y: np.ndarray) -> tuple[Callable, Callable]:
    """The same in JAX, for data of any size. Its neurons have no refractory period."""
    import jax
    import jax.numpy as jnp

    a, b, c = (float(-np.expm1(-DT / tau)) for tau in (TAU_SYN, TAU_RC, TAU_OUT))
    weights = [*_weights(x.shape[2], y.max() + 1), np.zeros(HIDDEN, "float32")]
    state = jax.tree.map(
        jnp.asarray, (weights, *[[0 * w for w in weights]] * 2, np.float32(0))
    )

    def forward(weights: list, x: jax.Array) -> jax.Array:
        w_in, w_rec, w_out, bias = weights

        def step(carry: tuple, drive: jax.Array) -> tuple[tuple, jax.Array]:
            current, v, spikes = carry
            current += a * (drive + spikes @ w_rec - current)
            v += b * (GAIN * current + bias - v)
            fired, smooth = (v > 1).astype(v.dtype), (v - 1) / (1 + 5 * abs(v - 1))
            spikes = fired + (smooth - jax.lax.stop_gradient(smooth))
            return (current, v * (1 - fired), spikes), spikes

        drive = x.swapaxes(0, 1).astype("float32") @ w_in
        _, spikes = jax.lax.scan(step, (jnp.zeros_like(drive[0]),) * 3, drive)
        lag = np.subtract.outer(*[np.arange(len(drive))] * 2)
        return jnp.einsum(
            "ts,sbk->btk", np.tril(c * (1 - c) ** abs(lag)), spikes @ w_out
        )

    def loss(weights: list, x: jax.Array, y: jax.Array) -> jax.Array:
        logits = GAIN * forward(weights, x).mean(axis=1)
        return -jax.nn.log_softmax(logits)[jnp.arange(len(y)), y].mean()

    @jax.jit
    def adam(
        weights: list, m: list, v: list, t: jax.Array, x: jax.Array, y: jax.Array
    ) -> tuple:
        grads, t = jax.grad(loss)(weights, x, y), t + 1
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, v, grads)
        rate = RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        return (
            jax.tree.map(lambda w, m, v: w - rate * m / (v**0.5 + 1e-7), weights, m, v),
            m,
            v,
            t,
        )

    def train() -> None:
        nonlocal state
        for i in range(0, len(x), BATCH):
            state = jax.block_until_ready(
                adam(*state, x[i : i + BATCH], y[i : i + BATCH])
            )

    run = jax.jit(forward)

    def infer(x: np.ndarray = x) -> np.ndarray:
        return np.concatenate(
            [run(state[0], x[i : i + BATCH]) for i in range(0, len(x), BATCH)]
        )

    return train, infer


def _milliseconds(side: Callable) -> list[float]:
    calls = side(*digits(4 * BATCH, seed=0))
    return [1e3 * best_of(5, call) / 4 for call in calls]


def compare(name: str, engine: str | None) -> list[dict[str, Any]]:
    """A row for training, and one for inference."""
    peer = in_peer_process(_milliseconds, by_hand)
    times = zip(peer, in_fresh_process(_milliseconds, ours), strict=True)
    return [
        {"name": method, "by_hand_ms": theirs, "ms": ms, "faster": theirs / ms}
        for method, (theirs, ms) in zip(("fit", "predict"), times, strict=True)
    ]
