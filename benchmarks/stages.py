"""`python -m benchmarks.stages`: each rule's time and memory in real jobs, on 4 and 40 images."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.inputs import copy_annotated_images

RULES = """
crops train connectivity globalize calibrate score
rescale field embed combine line_art embed_drawings teach distil decode fuse detect
regions ownership_scenes ownership_train ownership_score
"""


def make_overrides(image_count: int) -> dict:
    """Return a configuration in which every training takes ten steps per image."""
    steps, decoder_samples = {"steps": 10 * image_count}, {"drawings": image_count}
    fast_samples = decoder_samples | {"collages": 10 * image_count}
    samples = {"sources": ["photographs"], "decoder": decoder_samples, "fast": fast_samples}
    return {
        "preset": "cpu",
        "grid": {"networks": ["predseg1"], "neighbours": [20], "noise": [0], "losses": ["factor"]},
        "train": {"predseg1": steps},
        "select": {"images": None, "thresholds": 99},
        "extensions": dict.fromkeys(["field", "decoder", "assistant", "fast"], steps)
        | {"lessons": samples},
        "ownership": {
            "skip": ["leaves", "mixed", "figure-ground"],
            "scenes": {"chairs": dict.fromkeys(["train", "val", "test"], image_count)},
            "train": {"all": steps},
        },
    }


def measure_rules(image_count: int, directory: Path) -> dict[str, str]:
    """Run the first job of each rule on one core, and return its time and peak memory as text.

    Every split has `image_count` images. `directory` receives the data and the job store.
    """
    bsds = directory / "BSDS500/data"
    for split in "train", "val", "test":
        copy_annotated_images(image_count, bsds / "images" / split, bsds / "groundTruth" / split)
    (directory / "coco").symlink_to(bsds / "images/train")
    (directory / "config.json").write_text(json.dumps(make_overrides(image_count)))

    def run_snakemake(*arguments: str) -> str:
        command = [str(Path(sys.executable).with_name("snakemake")), *arguments, "--cores=1"]
        command += ["--notemp", f"--configfile={directory}/config.json"]
        env = os.environ | {"PREDSEG_DATA": str(directory), "PREDSEG_SCRATCH": str(directory)}
        return subprocess.check_output(command, env=env, stderr=subprocess.STDOUT, text=True)

    dry_run_output = run_snakemake("publish", "extensions", "ownership", "--dry-run")
    outputs = re.findall(r"output: ([^ ,\n]+)", dry_run_output)
    # Jobs on the training images come first, as none of them belongs to an ablation.
    outputs.sort(key=lambda path: "photographs" not in path)
    targets = {
        rule: next(path for path in outputs if f"/jobs/{rule}/" in path) for rule in RULES.split()
    }
    run_snakemake(*targets.values())
    measurements = {}
    for rule, output in targets.items():
        job_id = f"{rule}/{Path(output).parent.name}"
        seconds = (directory / f"logs/{job_id}.log").read_text().split()[-2]  # "Done in 1.2 s."
        megabytes = pd.read_csv(directory / f"benchmarks/{job_id}.tsv", sep="\t").max_rss[0]
        measurements[rule] = f"{seconds} s, {megabytes:.0f} MB"
    return measurements


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        small, large = (measure_rules(count, Path(directory, str(count))) for count in (4, 40))
    for rule in RULES.split():
        print(f"| `{rule}` | {small[rule]} | {large[rule]} |")


if __name__ == "__main__":
    main()
