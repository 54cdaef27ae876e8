"""Assigning GPUs to local jobs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from workflow.lib.cluster import gpus


@pytest.mark.parametrize(("visible_devices", "expected"), [("", ["0", "1"]), ("3, 5", ["3", "5"])])
def test_each_job_gets_its_own_gpu_and_a_third_waits(
    visible_devices, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(gpus, "SCRATCH_DIRECTORY", tmp_path)
    monkeypatch.setattr(gpus, "_POLL_SECONDS", 0.01)

    def claim_gpu():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
        return gpus.claim_gpu(2), os.environ["CUDA_VISIBLE_DEVICES"]

    claims = [claim_gpu(), claim_gpu()]
    assert [device_id for _, device_id in claims] == expected
    with ThreadPoolExecutor() as pool:
        third_claim = pool.submit(claim_gpu)
        with pytest.raises(TimeoutError):
            third_claim.result(0.3)
        claims.pop()  # releases the lock
        assert third_claim.result(10)[1] == expected[1]
