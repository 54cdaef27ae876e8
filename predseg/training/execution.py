"""The options for executing a training loop. None of them is part of a cache key."""

from pathlib import Path
from typing import NamedTuple

import torch

_GPU_LOADER_WORKERS = 4  # the threads are I/O-bound, so they do not need a core each


class ExecutionOptions(NamedTuple):
    """The device and options of a training run, which resumes from `checkpoint` if that exists."""

    device: str = "cpu"
    loader_workers: int | None = None  # None selects the count by device
    compile: bool | None = None  # None decides by device and step count
    checkpoint: Path | None = None
    checkpoint_seconds: float = 60  # the minimum interval between checkpoints
    verbose: bool = False

    @property
    def is_cuda(self) -> bool:
        return torch.device(self.device).type == "cuda"

    def get_worker_count(self) -> int:
        """Return `loader_workers`. The default on a CPU is 0, since training uses every core."""
        if self.loader_workers is None:
            return _GPU_LOADER_WORKERS if self.is_cuda else 0
        return self.loader_workers


CPU_EXECUTION = ExecutionOptions()
