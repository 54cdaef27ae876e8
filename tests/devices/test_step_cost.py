"""The cost of a GPU training step, counted on `meta` tensors, which raise on any host read."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.devices.trainers import MUON_RULES, create_muon_trainer, create_prediction_trainer


class StepProfile(TorchDispatchMode):
    """The count of non-view operations in one step, and the peak bytes of their live results."""

    def __init__(self, trainer, batch):
        super().__init__()
        self.operation_count, self.peak_bytes, self._live_bytes = 0, 0, {}
        with self:
            trainer.step(0, batch)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.operation_count += not function.is_view
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if id(storage := tensor.untyped_storage()) not in self._live_bytes:
                self._live_bytes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._live_bytes.pop, id(storage))
        self.peak_bytes = max(self.peak_bytes, sum(self._live_bytes.values()))
        return result


@pytest.mark.parametrize("loss", ["factor", "position"])
@pytest.mark.parametrize(
    ("network", "max_operations"), [("pixel", 600), ("linear", 600), ("predseg1", 2000)]
)
def test_operation_count_of_the_paper_preset_is_bounded(network, max_operations, loss):
    profile = StepProfile(*create_prediction_trainer(network, loss, "meta"))
    assert 100 < profile.operation_count < max_operations


@pytest.mark.parametrize("loss", ["factor", "position"])
def test_stride_1_with_192_neighbours_fits_in_a_16_gb_gpu(loss):
    trainer, batch = create_prediction_trainer("linear", loss, "meta", neighbours=192, stride=1)
    assert 10**9 < StepProfile(trainer, batch).peak_bytes < 8 * 10**9


@pytest.mark.parametrize("rule", MUON_RULES)
def test_operation_count_of_a_muon_step_is_independent_of_batch_size(rule):
    small, large = (
        StepProfile(*create_muon_trainer(rule, "meta", batch_size)) for batch_size in (2, 16)
    )
    assert small.operation_count == large.operation_count and small.peak_bytes < large.peak_bytes


@pytest.mark.parametrize("trainer_name", ["predseg1-position", "predseg1-factor", *MUON_RULES])
def test_step_never_synchronises_with_the_gpu(trainer_name, device):
    """`meta` tensors detect reads by the host. A real GPU also detects blocking copies to it."""
    device = device if device.type == "cuda" else "meta"
    trainer, batch = (
        create_muon_trainer(trainer_name, device)
        if trainer_name in MUON_RULES
        else create_prediction_trainer(*trainer_name.split("-"), device, batch=2, patch=96)
    )
    trainer.step(0, batch)
    set_sync_debug_mode = torch.cuda.set_sync_debug_mode if batch.is_cuda else lambda _: None
    try:
        set_sync_debug_mode("error")
        losses = trainer.step(1, batch)
    finally:
        set_sync_debug_mode("default")
    assert losses.shape == (trainer.loss_term_count,) and losses.device == batch.device
