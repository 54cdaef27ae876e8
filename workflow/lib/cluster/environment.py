"""The environment of submitted jobs: the Slurm shim in `PATH`, and the conda environment file."""

import os
import sys
from pathlib import Path

from predseg.io.files import write_atomically
from workflow.lib.cache.code_hash import ROOT, hash_json


def install_shim() -> None:
    """Route the Slurm plugins' commands through the shim. Submitted jobs inherit the variables."""
    shim_directory = ROOT / "workflow/profiles/slurm/bin"
    os.environ["PATH"] = f"{shim_directory}{os.pathsep}{os.environ['PATH']}"
    os.environ["PREDSEG_PYTHON"] = sys.executable
    # In a batch job this is the node's value, which can differ from the submit host's.
    if "SLURM_CONF" in os.environ:
        os.environ["PREDSEG_SLURM_CONF"] = os.environ["SLURM_CONF"]


def write_environment_file() -> str:
    """Write `workflow/envs/predseg.yaml` with absolute paths, and return the copy's path.

    Snakemake copies the file into the conda prefix, against which pip would resolve relative paths.
    The copy is valid under any `--conda-prefix` and `--directory`.
    """
    text = (ROOT / "workflow/envs/predseg.yaml").read_text().replace("../..", ROOT.as_uri())
    # Snakemake rebuilds an environment only when this text changes.
    text += f"# requirements.txt: {hash_json((ROOT / 'requirements.txt').read_text())}\n"
    path = Path(".snakemake/envs", f"predseg.{hash_json(text)}.yaml").absolute()
    if not path.exists():
        with write_atomically(path) as staging_path:
            staging_path.write_text(text)
    return str(path)
