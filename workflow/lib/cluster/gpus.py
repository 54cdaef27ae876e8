"""Assigning each local job its own GPU, as Slurm does on a cluster."""

import os
import platform
import time

from workflow.lib.cache.code_hash import hash_json
from workflow.lib.cache.locks import FileLock
from workflow.lib.paths import SCRATCH_DIRECTORY

_POLL_SECONDS = 1


def claim_gpu(count: int) -> FileLock:
    """Wait until one of the `count` visible GPUs is free, lock it, and hide the others.

    Call this before CUDA is initialised. The GPU stays locked while the result is referenced.
    """
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    device_ids = [device_id.strip() for device_id in visible_devices.split(",")][:count]
    locks = {
        device_id: FileLock(SCRATCH_DIRECTORY / "gpus" / hash_json([platform.node(), device_id]))
        for device_id in device_ids
    }
    while True:
        for device_id, lock in locks.items():
            if lock.acquire():
                os.environ["CUDA_VISIBLE_DEVICES"] = device_id
                return lock
        time.sleep(_POLL_SECONDS)
