"""
A spiking MNIST classifier as C: on an emulated Cortex-M4, and here beside LiteRT.

Run it with ``python -m nengo_dl.benchmarks.microcontroller``. It needs Debian's
``gcc-arm-none-eabi``, ``libnewlib-arm-none-eabi`` and ``qemu-system-arm``.
"""

import shutil
import subprocess
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import keras
import nengo
import numpy as np

import nengo_dl
from nengo_dl._support.extras import require
from nengo_dl.benchmarks.mnist_data import Digits, load

STEPS, ON_BOARD = 30, 100

_BUILD = (
    "arm-none-eabi-gcc -O2 -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 "
    "--specs=nano.specs --specs=rdimon.specs -nostartfiles -T board.ld "
    "start.c main.c model.c -lm -o board.elf"
)
_RUN = "qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel board.elf"


def _output(command: str, folder: Path) -> str:
    return subprocess.check_output(
        command.split(), cwd=folder, stdin=subprocess.DEVNULL, text=True, timeout=1800
    )


def _prepare(folder: Path, images: np.ndarray) -> None:
    example = files("nengo_dl.examples") / "data/cortex_m4"
    shutil.copytree(str(example), folder, dirs_exist_ok=True)
    images.astype("<f4").tofile(folder / "images")


def on_board(folder: Path, images: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The labels from the ``model.c`` in a folder, and its image's RAM and flash."""
    _prepare(folder, images)
    _output(_BUILD, folder)
    sizes = _output("arm-none-eabi-size board.elf", folder).splitlines()[1].split()
    text, data, zeros = map(int, sizes[:3])
    return np.array(_output(_RUN, folder).split(), int), data + zeros, text + data


def on_host(folder: Path, images: np.ndarray) -> tuple[np.ndarray, float]:
    """The labels from the same program on this machine, and its seconds an image."""
    _prepare(folder, images)
    _output("cc -O3 -march=native main.c model.c -lm -o main", folder)
    start = time.perf_counter()
    labels = _output("./main", folder).split()
    return np.array(labels, int), (time.perf_counter() - start) / len(images)


def in_litert(path: Path, images: np.ndarray) -> tuple[np.ndarray, float]:
    """The same from a LiteRT file that takes all of an image's steps in one call."""
    litert = require("ai_edge_litert.interpreter", "litert")
    run = litert.Interpreter(str(path), num_threads=1).get_signature_runner()
    given = {
        name: np.zeros(details["shape"], details["dtype"])
        for name, details in run.get_input_details().items()
    }
    given["sim_step"], labels = np.zeros((), "int32"), []
    run(**given)
    start = time.perf_counter()
    for image in images:
        given["image"][:] = image
        labels.append(run(**given)["scores"][0].sum(axis=0).argmax())
    return np.array(labels), (time.perf_counter() - start) / len(images)


def trained(train: Digits, epochs: int = 3) -> nengo.Network:
    """A convolutional model that was trained in Keras, with spiking neurons."""
    keras.utils.set_random_seed(0)
    x = image = keras.Input((28, 28, 1), name="image")
    for filters in 16, 32:
        x = keras.layers.Conv2D(filters, 3, 2, activation="relu")(x)
    x = keras.layers.Dense(32, "relu")(keras.layers.Flatten()(x))
    model = keras.Model(image, keras.layers.Dense(10, name="scores")(x))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss)
    images = train.images.reshape(-1, 28, 28, 1)
    model.fit(images, train.labels, 128, epochs=epochs, verbose=0)
    spiking = {"relu": nengo.SpikingRectifiedLinear()}
    net = nengo_dl.Converter(
        model, swap_activations=spiking, calibration_data=images[:100]
    ).net
    net.seed, net.probes[0].label = 0, "scores"
    return net


def main() -> None:
    """Print the sizes, accuracies and times."""
    data = load()
    net, (images, labels) = trained(data.train), data.test
    few = images[:ON_BOARD]
    sample = {"image": few[:, None].repeat(STEPS, axis=1)}
    with (
        nengo_dl.Simulator(net, minibatch_size=ON_BOARD, progress_bar=False) as sim,
        tempfile.TemporaryDirectory() as temporary,
    ):
        folder = Path(temporary)
        ours = sim.predict(sample, verbose=0)[net.probes[0]].sum(axis=1).argmax(axis=1)
        for weights in "float", "int8":
            result = sim.export(folder / "model.c", weights=weights, sample=sample)
            there, ram, flash = on_board(folder, few)
            here, seconds = on_host(folder, images)
            print(
                f"C, {weights} weights: {result.note}\n"
                f"  the Cortex-M4 image: {ram:,} bytes of RAM, {flash:,} of flash, and "
                f"the simulator's label for {np.sum(there == ours)} of {len(few)}\n"
                f"  here: {np.mean(here == labels):.2%} right on {len(images):,} "
                f"images, in {seconds * 1e3:.2f} ms each"
            )
        step = sim.export(folder / "step.tflite", sample=sample).path
        whole = sim.export(folder / "all.tflite", n_steps=STEPS, sample=sample).path
        theirs, seconds = in_litert(whole, images[:1000])
        print(
            f"LiteRT: {step.stat().st_size:,} bytes for one step, before its runtime\n"
            f"  here: the simulator's label for {np.sum(theirs[:ON_BOARD] == ours)} of "
            f"{len(few)}, in {seconds * 1e3:.2f} ms an image"
        )


if __name__ == "__main__":
    main()
