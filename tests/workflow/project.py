"""A copy of this project with a tiny preset and its own data, driven as a user would."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import yaml
from filelock import FileLock
from PIL import Image

from predseg.api import Protocol, load_detector, score_maps
from predseg.data.image_sources import get_sample_directory
from predseg.data.params import ScenesParams
from predseg.data.synthetic.scenes import draw_scene, write_scenes
from predseg.ops.labels import find_label_boundaries
from tests.ownership.figure_ground_labels import write_labels
from tests.support import ROOT

COPIED_FILES = (
    "predseg workflow profiles slurm ownership Snakefile *.yaml *.txt .gitignore .dvcignore"
)
TINY_PRESET = """
device: cpu
data: {photographs: val2017, benchmark: BSDS500, require_paper_data: false}
crops: {per_photograph: 2, max_photographs: null}
grid: {networks: [pixel, linear], neighbours: [4], noise: [0.1], losses: [factor]}
train:
  all: {batch: 2, patch: 96, optimiser: adam, rate: 0.02, field_rate: 0.05, weight_decay: 0,
        schedule: cosine, whiten: false, repetitions: 1}
  pixel: {steps: 3}
  linear: {steps: 3, patch: 24}
  predseg1: {steps: 3}
select: {images: null, thresholds: 5}
resources:
  pixel: {threads: 1, mem_mb: 1000, minutes: 5}
  linear: {threads: 1, mem_mb: 1100, minutes: 6}
  predseg1: {threads: 1, mem_mb: 1200, minutes: 7}
extensions:
  rescale: {count: 4, megapixels: 0.006, smallest_side: 32}
  field: {steps: 3}
  lessons: {size: 40, per_image: 1, decoder: {drawings: 2}, fast: {drawings: 2, collages: 2}}
  decoder: {steps: 3, batch: 2, patch: 32, levels: [{channels: 4, blocks: 1}]}
  assistant: {steps: 2}
  fast: {steps: 3, batch: 2, patch: 32, levels: [{channels: 4, blocks: 1}]}
ownership:
  scenes:
    chairs: {height: 48, width: 64, train: 2, val: 1, test: 2}
    mixed: {height: 48, width: 64, train: 2, val: 1, test: 2}
    faces: {height: 48, width: 48, train: 1, val: 1, test: 1}
  train:
    all: {steps: 3, batch: 2, patch: 32, rate: 0.01, levels: [{channels: 4, blocks: 1}]}
  resources: {threads: 1, mem_mb: 1000, minutes: 5}
  photographs:
    val: 1
    best: {size: 4, drawn: 2, train: {steps: 3, patch: 3}, looks: [0.5, 0.4]}
    default:
      rescale: {megapixels: 0.006, smallest_side: 32}
      size: 64
      drawn: 2
      train: {steps: 3, batch: 2, patch: 64}
"""


class Project:
    """The project in `home`/my project, and its PREDSEG_DATA in `home`/data.

    A job id is `<rule>/<name>.<key>`. `fork_server` is the directory of a fork server's commands.
    """

    def __init__(self, home, fork_server=None):
        self.root, self.data, self.fork_server = home / "my project", home / "data", fork_server
        excluded = "PREDSEG", "GIT_", "PYTHONDONTWRITEBYTECODE"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(excluded)}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["DVC_SITE_CACHE_DIR"] = str(home / "dvc-site")

    def create(self):
        """Copy the checkout, select the preset `tiny`, generate its data, and commit."""
        self.root.mkdir(parents=True)
        paths = (path for pattern in COPIED_FILES.split() for path in ROOT.glob(pattern))
        self.run("cp", "-a", *paths, ".")
        (self.root / ".dvc").mkdir()
        for name in "config", ".gitignore":
            shutil.copy(ROOT / ".dvc" / name, self.root / ".dvc")
        self.reset_params()
        scenes = ScenesParams(seed=0, height=48, width=64, train=2, val=1, test=2)
        write_scenes(self.data / "BSDS500/data", scenes)
        for name in "coffee", "chelsea":
            self.add_training_image(name)
        self.run("git", "init", "-q")
        self.run("git", "config", "user.name", "test")
        self.run("git", "config", "user.email", "test@example.com")
        self.commit()
        return self

    def reset_params(self, complete=False):
        """Write the checkout's params.yaml with the preset `tiny` added and selected.

        Unless `complete`, the other presets and the ablations are omitted, because `dvc repro`
        spends most of its time parsing this file, and its copy in dvc.lock.
        """
        params, preset = _load_yaml((ROOT / "params.yaml").read_text()), _load_yaml(TINY_PRESET)
        if not complete:
            params["presets"] = {}
            for section in "studies", "extensions":
                params[section]["ablations"] = {}
            _remove_overridden_values(params, preset)
        self._write_params(
            params | {"preset": "tiny", "presets": params["presets"] | {"tiny": preset}}
        )

    def add_training_image(self, sample_name, stem=None):
        (self.data / "coco").mkdir(exist_ok=True)
        image = Image.open(get_sample_directory() / f"{sample_name}.png")
        image.save(self.data / f"coco/{stem or sample_name}.jpg")

    def add_figure_ground(self):
        figure_mask = np.pad(np.ones((20, 30), bool), [(14, 14), (17, 17)])
        for split in "train", "test":
            for image in (self.data / "BSDS500/data/images/train").iterdir():
                write_labels(self.data / f"figure-ground/{split}/{image.stem}.mat", figure_mask)

    def set_param(self, dotted_key, value):
        *parent_keys, key = dotted_key.split(".")
        node = params = _load_yaml((self.root / "params.yaml").read_text())
        for parent_key in parent_keys:
            node = node[parent_key]
        node[key] = value
        self._write_params(params)

    def replace_text(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        (self.root / path).write_text(text.replace(old, new))

    def append_text(self, path, text):
        with (self.root / path).open("a") as file:
            file.write(f"\n{text}\n")

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "state", "--allow-empty")

    def start(self, *command, fork=False, **options):
        """Start `command` in its own process group. With `fork`, signals do not reach it."""
        environment = self.env | ({"PREDSEG_DATA": str(self.data)} if self.data else {})
        if fork and self.fork_server:
            environment["PATH"] = f"{self.fork_server}{os.pathsep}{environment['PATH']}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            command, cwd=self.root, env=environment, start_new_session=True, **pipes | options
        )

    def run(self, *command, fails=False, fork=True, **options):
        """Run `command`, assert that it succeeds or `fails`, and return its output."""
        process = self.start(*command, fork=fork, **options)
        output = process.communicate(timeout=900)[0]
        assert bool(process.returncode) == fails, output
        return output

    def plan_jobs(self, *arguments):
        """Return the ids of the jobs that `snakemake *arguments` would run."""
        output = self.run("snakemake", "-n", *arguments)
        return set(re.findall(r"^ +log: .*/logs/(.+\.\w{12})\.log$", output, re.MULTILINE))

    def run_jobs(self, *command):
        """Run `command`, and return the ids of the jobs that it ran."""
        previous_versions = self._list_log_versions()
        self.run(*command)
        return {job for job, _ in self._list_log_versions() - previous_versions}

    def list_jobs(self, prefix):
        """Return the ids, starting with `prefix`, of the jobs that have a directory."""
        directories = self.get_job_directory().glob(f"{prefix}*")
        return sorted(f"{path.parent.name}/{path.name}" for path in directories)

    def get_job_directory(self, job=""):
        return self.root / "scratch/jobs" / job

    def get_log_path(self, job):
        return self.root / f"scratch/logs/{job}.log"

    def read_log(self, job):
        """Return the log of `job`, or "" if there is none: Snakemake deletes it at each start."""
        try:
            return self.get_log_path(job).read_text()
        except FileNotFoundError:
            return ""

    def is_finished(self, job):
        """Return whether any output of `job` exists under its final name."""
        names = {path.name for path in self.get_job_directory(job).glob("[!.]*")}
        return bool(names - {"record.json", "checkpoint.safetensors"})

    def lock_job(self, job):
        """Return the lock that keeps `job` from starting, as another process running it would."""
        return FileLock(self.get_job_directory(job) / ".lock")

    def read_results(self):
        """Return the content of each file in results/tiny, by its relative path."""
        directory = self.root / "results/tiny"
        paths = filter(Path.is_file, directory.rglob("[!.]*"))
        return {path.relative_to(directory): path.read_bytes() for path in paths}

    def remove_directories(self, *paths):
        for path in paths:
            shutil.rmtree(self.root / path)

    def remove_all_but_the_pixel_model(self):
        """Delete the results and jobs, so that every rule runs again for the linear model."""
        jobs = (job for job in self.list_jobs("*/") if "pixel" not in job)
        self.remove_directories("exports", "results", *map(self.get_job_directory, jobs))

    def _write_params(self, params):
        text = yaml.dump(params, Dumper=yaml.CSafeDumper, sort_keys=False)
        (self.root / "params.yaml").write_text(text)

    def _list_log_versions(self):
        directory = self.root / "scratch/logs"
        return {
            (str(path.relative_to(directory).with_suffix("")), path.stat().st_mtime_ns)
            for path in directory.glob("*/*.????????????.log")
        }


def _load_yaml(text):
    return yaml.load(text, yaml.CSafeLoader)  # far faster than ruamel.yaml's Python parser


def _remove_overridden_values(defaults, overrides):
    """Delete the `defaults` that `overrides` replaces, which would be refused as ineffective."""
    for key in defaults.keys() & overrides.keys():
        if isinstance(defaults[key], dict):
            _remove_overridden_values(defaults[key], overrides[key])
        else:
            del defaults[key]


def compile_kernels():
    """Fill the checkout's Numba cache, which copies inherit and would otherwise each rebuild."""
    image, labels = draw_scene(np.random.default_rng(0), (96, 128))
    detector = load_detector("pixel")
    detector.regions(image)
    maps, ground_truth = {"0": detector.contours(image)}, {"0": [find_label_boundaries(labels)]}
    for matching in "official", "proximity":
        score_maps(maps, ground_truth, Protocol(matching=matching))


def count_by_rule(jobs):
    return dict(Counter(job.partition("/")[0] for job in jobs))


def list_rules(jobs):
    return set(count_by_rule(jobs))


def wait_until(condition, timeout=300, interval=0.01):
    """Poll `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(interval)
    return result
