"""
On a Cortex-M4. These need Debian's packages of its compiler, and of its emulator.

They are ``gcc-arm-none-eabi``, ``libnewlib-arm-none-eabi`` and ``qemu-system-arm``.
"""

import subprocess
import sys
from pathlib import Path

import nengo
import pytest

import nengo_dl
from nengo_dl.tests.contract_cases import FAMILIES
from nengo_dl.tests.deploy import wired
from nengo_dl.tests.deploy.c.test_contract import network
from nengo_dl.tests.deploy.c.test_export import small
from nengo_dl.tests.projections import networks

pytestmark = pytest.mark.heavy

GCC = "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16".split()
NETWORKS = {
    "small": small,
    "convolutional": lambda: wired.convolutional(nengo.SpikingRectifiedLinear(), 9),
    "projections": networks.mixed,
    **{
        name: lambda name=name: network(FAMILIES[name])
        for name in sorted(FAMILIES.keys() - {"processes", "python"})
    },
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.filterwarnings("ignore")
def test_the_reported_sizes_are_enough(name, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "none")
    with nengo_dl.Simulator(NETWORKS[name](), dtype=dtype) as sim:
        result = sim.export(tmp_path / "model.c")
    (tmp_path / "state.c").write_text('#include "model.h"\nmodel_state state;\n')
    alone = "--specs=nano.specs -nostartfiles -Wl,-e,model_step -fstack-usage".split()
    for level in "-Os", "-O2":
        command = [*GCC, level, *alone, "model.c", "state.c", "-lm", "-o", "a"]
        subprocess.run(command, cwd=tmp_path, check=True)
        sizes = subprocess.check_output(["arm-none-eabi-size", tmp_path / "a"])
        text, data, zeros = map(int, sizes.splitlines()[1].split()[:3])
        frames = (tmp_path / "a-model.su").read_text().splitlines()
        ram = data + zeros + max(int(line.split()[-2]) for line in frames)
        print(name, dtype, level, result.flash, text + data, result.ram, ram)
        assert text + data <= result.flash <= 2 * (text + data) + 4096
        assert ram <= result.ram <= ram + 1536


def test_the_commands_of_the_manual_give_the_simulators_labels(tmp_path, monkeypatch):
    from nengo_dl.tests.test_docs import DOCS, ROOT, as_script

    page = (DOCS / "how-to/microcontroller.md").read_text("utf-8")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, "-c", as_script(page)], cwd=tmp_path, check=True)
    (commands,) = (x for x in page.split("```") if x.startswith("bash\ncd board"))
    subprocess.run(
        ["bash", "-ec", commands.removeprefix("bash")],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        check=True,
    )
    labels = Path(tmp_path, "board/labels").read_text().split()
    assert len(labels) == 100 and len(set(labels)) == 10
