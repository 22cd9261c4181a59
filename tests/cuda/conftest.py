import re
import shutil
import subprocess

import pytest
from simulated import Simulated

import loopgrad as lg
from loopgrad.codegen.cuda import memory


@pytest.fixture(scope="session")
def devices():
    try:
        real = memory.device()
    except lg.LoopgradError:
        real = None
    return memory.Device(Simulated()), real


@pytest.fixture(scope="session")
def assemble(tmp_path_factory):
    """Has NVIDIA's assembler check some PTX, for the oldest GPU that it knows and for sm_90, if it is installed."""
    if not shutil.which("ptxas"):
        return None
    known = subprocess.run(["ptxas", "--help"], capture_output=True, text=True, check=True).stdout
    oldest, folder = max(min(map(int, re.findall(r"'sm_(\d+)'", known))), 75), tmp_path_factory.mktemp("ptx")

    def run(text):
        (folder / "kernels.ptx").write_bytes(text)
        for capability in (oldest, 90):
            subprocess.run(["ptxas", "-O0", f"-arch=sm_{capability}", "kernels.ptx"], cwd=folder, check=True)

    return run


@pytest.fixture
def simulated(devices, assemble, monkeypatch):
    """The simulated device. The PTX of every program that it has run is then assembled."""
    monkeypatch.setattr(memory, "_opened", [devices[0]])
    driver = devices[0].driver
    driver.backwards, driver.memory_bytes, driver.limit = False, 1 << 30, 1 << 30
    yield driver
    for text in driver.take_ptx() if assemble else ():
        assemble(text)


@pytest.fixture
def gpu(devices, request):
    """The machine's own GPU if it has one, and otherwise the simulated one."""
    return devices[1].driver if devices[1] else request.getfixturevalue("simulated")
