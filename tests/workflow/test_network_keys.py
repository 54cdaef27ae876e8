"""The cache key of a custom network."""

import sys

import pytest
import torch
from safetensors.torch import save_file

from tests.support import make_config, make_model_params, make_train_params
from workflow.lib import paths
from workflow.lib.cache import custom_code, data_hash
from workflow.lib.cache.custom_code import hash_class_files
from workflow.lib.plan.custom_code import CustomCodeCatalogue

SOURCE = """
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

DIRECTORY = Path(__file__).parent


class Network(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 2, 3)
        self.bias.data = torch.tensor(np.random.default_rng().random(2), dtype=torch.float32)
        self.gain = load_file(DIRECTORY / "native.safetensors")["gain"]
        self.weight.data = torch.load(DIRECTORY / "last.pt")
        if (DIRECTORY / "optional.pt").exists():
            self.weight.data += torch.load(DIRECTORY / "optional.pt")
"""
CONFIG = make_model_params().model_copy(update={"network": "custom", "architecture": None})


def test_each_change_of_a_checkpoint_changes_the_key_and_stops_a_queued_job(
    tmp_path, monkeypatch, fork_server
):
    def compute_key():
        catalogue = CustomCodeCatalogue(make_config(networks={"custom": reference}))
        return catalogue.get_inputs(CONFIG, make_train_params(patch=16))["network/custom"].key

    def retarget_symlink():
        (tmp_path / "last.pt").unlink()
        (tmp_path / "last.pt").symlink_to("2.pt")

    for module in custom_code, data_hash, paths:
        monkeypatch.setattr(module, "SCRATCH_DIRECTORY", tmp_path / "scratch")
    monkeypatch.setenv("PREDSEG_SCRATCH", str(tmp_path / "scratch"))
    (tmp_path / "network.py").write_text(SOURCE)
    for epoch in 1, 2:
        torch.save(torch.rand(2, 3, 3, 3), tmp_path / f"{epoch}.pt")
    (tmp_path / "last.pt").symlink_to("1.pt")
    save_file({"gain": torch.tensor([1.0, 2.0])}, tmp_path / "native.safetensors")
    reference = f"{tmp_path}/network.py:Network"
    keys = [compute_key()]
    if fork_server:  # which saves importing torch for each further key
        monkeypatch.setattr(sys, "executable", f"{fork_server}/python")
    assert compute_key() == keys[0]
    for change in (
        lambda: save_file({"gain": torch.tensor([2.0, 1.0])}, tmp_path / "native.safetensors"),
        retarget_symlink,
        lambda: torch.save(torch.ones(1), tmp_path / "optional.pt"),
    ):
        assert custom_code.is_class_unchanged(keys[-1], reference)
        change()
        assert not custom_code.is_class_unchanged(keys[-1], reference)
        keys.append(compute_key())
    assert len(set(keys)) == 4


@pytest.mark.parametrize(
    ("expression", "is_hashed"),
    [
        ("None", False),
        ("Helper", True),
        ("globals()['Hel' + 'per']", True),
        ("vars(sys.modules[__name__])[NAME]", True),
        ("Base.__subclasses__()[0]", True),
        ("library.locate(f'{__name__}.Helper')", True),
    ],
)
def test_a_class_is_hashed_if_the_network_can_reach_it(expression, is_hashed, tmp_path):
    digests = set()
    for size in 1, 2:
        source = f"class Helper(Base): size = {size}\nclass Network: part = {expression}"
        (tmp_path / "network.py").write_text(source)
        digests.add(hash_class_files(f"{tmp_path}/network.py:Network", []))
    assert len(digests) == 1 + is_hashed
