"""Test settings and the fixtures that several directories share."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
for library in "OMP", "MKL", "OPENBLAS":
    os.environ[f"{library}_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the torch device for tests/devices/")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that all xdist workers finish at about the same time."""
    longest_files = "test_slurm.py", "test_export.py", "test_reruns.py"
    items.sort(
        key=lambda item: (item.path.name not in longest_files, item.path.parent.name != "workflow")
    )


@pytest.fixture(scope="session")
def bsds():
    """Return the directory of the real BSDS500, or skip the test."""
    if not os.environ.get("PREDSEG_DATA"):
        pytest.skip("needs the real BSDS500: PREDSEG_DATA is unset")
    return Path(os.environ["PREDSEG_DATA"]).absolute() / "BSDS500"


@pytest.fixture(scope="session")
def crop_file(tmp_path_factory):
    """Return an HDF5 file with two 256x256 crops of each sample image."""
    from predseg.data.image_sources import SAMPLE_NAMES, get_sample_directory
    from predseg.data.params import CropsParams
    from predseg.data.preprocessing import write_crops

    path = tmp_path_factory.mktemp("crops") / "crops.h5"
    params = CropsParams(seed=0, size=256, per_photograph=2, max_photographs=None)
    write_crops(path, get_sample_directory(), SAMPLE_NAMES, params)
    return path


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """Return a directory with a randomly initialised DINOv2, so that no test needs a download."""
    import torch
    from transformers import Dinov2WithRegistersConfig, Dinov2WithRegistersModel

    torch.manual_seed(0)
    config = Dinov2WithRegistersConfig(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=28
    )
    config.initializer_range = 0.2  # large enough for attention to affect the output
    directory = tmp_path_factory.mktemp("backbone")
    Dinov2WithRegistersModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def random_encoder(tmp_path_factory):
    """Return timm's MobileNet with random weights, and a directory that contains the weights."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model("mobilenetv3_large_100", features_only=True, bn_momentum=1)
    for name, tensor in network.state_dict().items():
        if name.endswith(".bias"):
            tensor.normal_(0, 0.3)
    network(torch.randn(4, 3, 64, 64))  # sets the running statistics of the batch norms
    directory = tmp_path_factory.mktemp("encoder")
    save_file(network.state_dict(), directory / "model.safetensors")
    return network.eval(), directory
