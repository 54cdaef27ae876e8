"""The Python interface of `predseg.scoring`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from predseg.errors import InputError
from predseg.scoring import load_truth, score_maps


def test_loaded_ground_truth_pairs_with_maps_by_key_or_in_order(tmp_path):
    maps = {"b": np.eye(40), "a": np.eye(40)[::-1].copy()}
    for stem, edge_map in maps.items():
        Image.fromarray(edge_map > 0).save(tmp_path / f"{stem}.png")
    ground_truth = load_truth(str(tmp_path))
    batch = torch.from_numpy(np.stack([maps["a"], maps["b"]])).bfloat16().requires_grad_()
    assert score_maps(maps, ground_truth).ods.f == 1
    assert score_maps(batch, ground_truth.values()).ods.f == 1
    with pytest.raises(InputError, match="not both: a"):
        score_maps({"b": maps["b"]}, ground_truth)


def test_every_public_name_is_importable_without_torch():
    script = "import sys; from predseg.scoring import *; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
