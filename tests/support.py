"""Small configurations and utilities that many tests share."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from predseg.config import load_preset
from predseg.model.params import ModelParams

ROOT = Path(__file__).parent.parent


def run_predseg(*arguments, **options):
    """Run the installed command in a subprocess. `options` are passed to `subprocess.run`."""
    command = [Path(sys.executable).with_name("predseg"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def read_code_blocks(page_name, language):
    """Return the code blocks in `language` of the page `page_name` in docs/."""
    text = (ROOT / "docs" / page_name).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def make_config(preset_name="demo", /, **overrides):
    """Return the preset `preset_name` of `params.yaml` with `overrides`."""
    return load_preset(ROOT / "params.yaml", {"preset": preset_name, **overrides})


_load_unmodified_preset = cache(make_config)  # parsing params.yaml takes 0.1 s


def make_model_params(network="pixel", loss="factor", neighbours=8, noise=0.1, **overrides):
    """Return a grid configuration, with `overrides` applied to the architecture of `network`."""
    architecture = (
        _load_unmodified_preset("demo").architecture[network].model_copy(update=overrides)
    )
    return ModelParams(
        network=network, architecture=architecture, neighbours=neighbours, noise=noise, loss=loss
    )


def make_train_params(network="pixel", name="demo", **overrides):
    """Return the training parameters of `network` in the preset `name`, with `overrides`."""
    return _load_unmodified_preset(name).train[network].model_copy(update=overrides)
