"""Loading training batches. Each depends only on the seed and the step, so a run can resume."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from predseg.data.crop_file import CropReader
from predseg.errors import InputError
from predseg.model.devices import copy_to_device
from predseg.runtime import prefetch_map
from predseg.training.params import BatchParams

_WARM_UP_STEPS = 5  # after these, training has allocated the device memory that it needs
_MAX_MEMORY_FRACTION = 2 / 3  # of the device memory that is then free, for preloading the crops
_PRELOAD_CHUNK_BYTES = 2**26


class BatchLoader:
    """The batches from the crop file `path`, whose crops are shuffled in each epoch.

    A batch has one random window of `params.patch` pixels from each of `params.batch` crops.
    """

    def __init__(self, path: Path, params: BatchParams) -> None:
        self.params, self._reader = params, CropReader(path)
        self.crop_count, *crop_size, self._channel_count = self._reader.shape
        self._max_corner = np.array(crop_size) - params.patch
        if self._max_corner.min() < 0:
            raise InputError(
                f"patch is {params.patch}, but must not exceed the crop size of "
                f"{min(crop_size)} pixels."
            )

    def sample_windows(self, step: int) -> np.ndarray:
        """Return the crop index, top row and left column of each window of `step`, as [B, 3]."""
        seed, batch_size = self.params.seed, self.params.batch
        crop_indices = []
        for sample_index in range(step * batch_size, (step + 1) * batch_size):
            epoch, index_in_epoch = divmod(sample_index, self.crop_count)
            crop_indices.append(_get_permutation(seed, epoch, self.crop_count)[index_in_epoch])
        rng = np.random.default_rng([seed, 1, step])
        corners = rng.integers(self._max_corner + 1, size=(batch_size, 2))
        return np.column_stack([crop_indices, corners])

    def read_batch(self, step: int, pin_memory: bool = False) -> Tensor:
        """Read the [B, patch, patch, C] uint8 batch of `step` from the file."""
        patch_size = self.params.patch
        shape = self.params.batch, patch_size, patch_size, self._channel_count
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=pin_memory)
        for window, (index, y, x) in zip(batch.numpy(), self.sample_windows(step), strict=True):
            window[:] = self._reader.read_rows(index, y, patch_size)[:, x : x + patch_size]
        return batch

    def stream(self, steps: range, device: torch.device, worker_count: int) -> Iterator[Tensor]:
        """Yield the batches of `steps` as [B, C, H, W] images in 0–1 on `device`.

        `worker_count` threads prefetch them. If `steps` spans more than two epochs and the crops
        fit in the device's memory, the file is instead read once, sequentially.
        """
        warm_up_steps, remaining_steps = steps[:_WARM_UP_STEPS], steps[_WARM_UP_STEPS:]
        yield from self.stream_from_file(warm_up_steps, device, worker_count)
        remaining_epochs = len(remaining_steps) * self.params.batch / self.crop_count
        if remaining_epochs > 2 and self._fits_in_memory(device):
            yield from self._stream_from_device(remaining_steps, device)
        else:
            yield from self.stream_from_file(remaining_steps, device, worker_count)

    def stream_from_file(
        self, steps: Iterable[int], device: torch.device, worker_count: int
    ) -> Iterator[Tensor]:
        """Yield the same batches as `stream`, without preloading the crops to `device`."""
        read_batch = partial(self.read_batch, pin_memory=device.type == "cuda")
        for batch in prefetch_map(read_batch, steps, worker_count):
            yield convert_to_images(batch.to(device, non_blocking=True))

    def _fits_in_memory(self, device: torch.device) -> bool:
        return self._reader.nbytes < _MAX_MEMORY_FRACTION * get_free_memory(device)

    def _stream_from_device(self, steps: Iterable[int], device: torch.device) -> Iterator[Tensor]:
        crops = torch.empty(self._reader.shape, dtype=torch.uint8, device=device)
        chunk_size = max(_PRELOAD_CHUNK_BYTES // crops[0].numel(), 1)
        for start in range(0, self.crop_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            crops[chunk] = torch.from_numpy(self._reader.crops[chunk])
        windows = crops.unfold(1, self.params.patch, 1).unfold(2, self.params.patch, 1)
        for step in steps:
            indices = copy_to_device(self.sample_windows(step), device)
            yield convert_to_images(windows[indices.unbind(1)].movedim(1, 3))


def convert_to_images(batch: Tensor) -> Tensor:
    """Convert a [B, H, W, C] uint8 `batch` to [B, C, H, W] float32 in 0–1."""
    return batch.permute(0, 3, 1, 2).contiguous() / 255


def get_free_memory(device: torch.device) -> int:
    """Return the free bytes of a GPU, or 0 for a CPU, where the page cache replaces preloading."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


@lru_cache(maxsize=4)
def _get_permutation(seed: int, epoch: int, crop_count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(crop_count)
