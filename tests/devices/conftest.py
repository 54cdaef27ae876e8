"""The tests in this directory compare the code paths of a GPU with those of a CPU.

With `--device cpu`, the default, the GPU's code paths and arithmetic are emulated on the CPU.
"""

import shutil
import sys

import pytest
import torch

from predseg.model import devices
from predseg.model.devices import is_eager_cpu, validate_device


@pytest.fixture(scope="session")
def device(request):
    return validate_device(request.config.getoption("--device"))


@pytest.fixture
def compiler():
    """Reset `torch.compile` and return its counters. Skip the test without a C++ compiler."""
    if not (shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("torch.compile requires a C++ compiler")
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    return counters


@pytest.fixture
def enable_gpu_code_paths(monkeypatch):
    """Return a function that selects the GPU's code paths. Call it after the CPU reference run."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def patch_modules():
        for name, module in list(sys.modules.items()):
            if name.startswith("predseg.") and vars(module).get("is_eager_cpu") is is_eager_cpu:
                monkeypatch.setattr(module, "is_eager_cpu", lambda _: False)
        monkeypatch.setattr("predseg.spectral.globalization._CPU_BATCH", 8)

    return patch_modules


@pytest.fixture
def set_cpu_bfloat16(monkeypatch):
    """Return a function that sets whether `mixed_precision` uses bfloat16 on this CPU."""
    return lambda is_enabled: monkeypatch.setattr(devices, "_CPU_HAS_BFLOAT16", is_enabled)
