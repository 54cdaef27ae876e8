"""Device validation, the choice of kernels for a device, and floating-point precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from predseg.errors import InputError

_CPU_CHUNK_ELEMENTS = 2**19  # 2 MB of float32, which fits in the CPU cache
_GPU_CHUNK_ELEMENTS = 2**26  # 268 MB of float32, which covers a whole step of the preset `paper`
# Queried at import, because `torch.compile` cannot trace the call.
_CPU_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


def validate_device(name: str | torch.device) -> torch.device:
    """Return the device `name` after running a test computation on it.

    `torch.cuda.is_available` is insufficient: it is also true for a GPU for which this build of
    torch has no kernels.
    """
    try:
        device = torch.device(name)
        torch.ones(2, device=device).sum().item()
        if device.type == "cuda":
            # CUDA's linear algebra library is loaded lazily, and crashes if threads race to do so.
            torch.linalg.eigh(torch.eye(2, device=device))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"torch {torch.__version__} cannot compute on the device {name}: {cause}."
        ) from error
    return device


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a small `array` to `device` without synchronising with the device."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def is_eager_cpu(tensor: Tensor) -> bool:
    """Return whether to process `tensor` with the CPU-specific kernels.

    GPUs, and compiled code on any device, use batched tensor operations instead.
    """
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def get_chunk_size(tensor: Tensor, elements_per_item: int) -> int:
    """Return how many items to process at once on the device of `tensor`, at least 1."""
    max_elements = _CPU_CHUNK_ELEMENTS if is_eager_cpu(tensor) else _GPU_CHUNK_ELEMENTS
    return max(max_elements // elements_per_item, 1)


def mixed_precision(device: torch.device, enabled: bool = True) -> AbstractContextManager:
    """Return a context that autocasts to bfloat16 if `enabled` and `device` supports it natively.

    Emulated bfloat16 is slower than float32.
    """
    if device.type == "meta":  # autocast does not support this device
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and _has_bfloat16(device))


@contextmanager
def full_precision() -> Iterator[None]:
    """Disable the caller's autocast within the block.

    The switched field needs float32: neighbouring features differ by less than bfloat16 resolves.
    """
    with ExitStack() as stack:
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def upcast_to_float32(tensor: Tensor) -> Tensor:
    """Convert `tensor` to float32 if it has a narrower floating-point dtype."""
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    return device.type == "cpu" and _CPU_HAS_BFLOAT16
