"""Factories for every kind of trainer on any device, each with a random batch that it accepts."""

from functools import partial

import torch

from predseg.model.backbones.mobilenet import MobileNet
from predseg.model.model import Model
from predseg.model.networks.unet import UNet
from predseg.ownership.natural_images.best import CELLS_PER_PATCH_SIDE, compute_window_loss
from predseg.ownership.natural_images.default import PyramidDecoder, compute_default_loss
from predseg.ownership.natural_images.heads import OwnershipHeads
from predseg.ownership.natural_images.samples import SAMPLE_CHANNELS
from predseg.ownership.unet import compute_tcnet_loss
from predseg.training.distillation import compute_distillation_loss
from predseg.training.params import UNetParams
from predseg.training.self_supervised import PredictionTrainer
from predseg.training.supervised import MuonTrainer
from tests.support import make_model_params, make_train_params

MUON_RULES = "distil", "ownership_train", "ownership_best", "ownership_default"
LEVELS = [{"channels": 8, "blocks": 1}] * 2
MUON_PARAMS = UNetParams(
    levels=LEVELS, seed=0, steps=30, batch=2, patch=32, rate=0.02, weight_decay=0
)


def create_prediction_trainer(
    network, loss, device, neighbours=20, stride=None, noise=0.1, **train_overrides
):
    """Return a trainer with the training parameters of the preset `paper`, and a batch."""
    architecture_overrides = {"stride": stride} if stride else {}
    model_params = make_model_params(network, loss, neighbours, noise, **architecture_overrides)
    params = make_train_params(network, "paper", **train_overrides)
    torch.manual_seed(0)
    trainer = PredictionTrainer(Model(model_params).to(device), params)
    batch = torch.rand(params.batch, 3, params.patch, params.patch).cumsum(3) / params.patch
    return trainer, batch.to(device)


def create_muon_trainer(rule, device, batch_size=2):
    """Return a trainer like that of the workflow's `rule`, and a batch."""
    torch.manual_seed(0)
    match rule:
        case "distil":
            network, sample_shape = UNet(MUON_PARAMS.levels, [1, 1]), (4, 32, 32)
            loss_function = partial(
                compute_distillation_loss,
                patch_size=24,
                min_side_fraction=0.8,
                paste_probability=0.5,
            )
        case "ownership_train":
            network, sample_shape = UNet(MUON_PARAMS.levels, [1, 2, 1]), (6, 32, 32)
            loss_function = partial(compute_tcnet_loss, upright=False)
        case "ownership_best":
            network, loss_function = OwnershipHeads(8), compute_window_loss
            sample_shape = 8 + SAMPLE_CHANNELS * CELLS_PER_PATCH_SIDE**2, 4, 4
        case "ownership_default":
            network, sample_shape = PyramidDecoder(), (SAMPLE_CHANNELS, 64, 64)
            loss_function = partial(compute_default_loss, MobileNet().to(device))
    batch = torch.randint(253, (batch_size, *sample_shape)) / 255
    return MuonTrainer(network.to(device), loss_function, MUON_PARAMS), batch.to(device)
