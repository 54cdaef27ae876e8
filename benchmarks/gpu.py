"""`python -m benchmarks.gpu`: timings on a device, and from them the hours that a preset takes.

It needs no data. The training loop is timed as a job runs it, on a file of random crops, for the
smallest and the largest neighbourhood. Those between are interpolated.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from skimage import data

from benchmarks.timing import measure_seconds
from predseg.api import load_detector
from predseg.config import Preset, load_preset
from predseg.data.crop_file import append_crops, create_crop_file
from predseg.detectors.bundled import find_weights
from predseg.detectors.paper.detector import Detector
from predseg.model.devices import validate_device
from predseg.model.model import Model
from predseg.model.params import ModelParams
from predseg.spectral.globalization import globalize_all
from predseg.training.batches import BatchLoader
from predseg.training.execution import ExecutionOptions
from predseg.training.loop import should_compile
from predseg.training.self_supervised import PredictionTrainer

CROP_COUNT = 1000
WARM_UP_CALLS = 10  # which compile, tune, record a CUDA graph and preload the crops
TIMED_SECONDS = 1


def measure_on_device(function: Callable[[], object], device: torch.device) -> tuple[float, float]:
    """Return the seconds of the warm-up calls together, and the mean seconds of a later call."""
    synchronize, start = torch.get_device_module(device).synchronize, time.perf_counter()
    for _ in range(WARM_UP_CALLS):
        function()
    synchronize()
    warm_up_end, call_count = time.perf_counter(), 0
    while time.perf_counter() - warm_up_end < TIMED_SECONDS:
        function()
        call_count += 1
    synchronize()
    return warm_up_end - start, (time.perf_counter() - warm_up_end) / call_count


def measure_training(
    preset: Preset, config: ModelParams, crops_path: Path, device: torch.device
) -> tuple[float, float]:
    """Return the seconds of a job's warm-up, and those of a step with its batch."""
    params = preset.train[config.network]
    execution = ExecutionOptions(str(device), preset.loader_workers, preset.compile)
    trainer = PredictionTrainer(Model(config).to(device), params)
    torch.compiler.reset()
    if should_compile(execution, params.steps):
        trainer.compile()
    steps = range(10**9)
    stream = enumerate(
        BatchLoader(crops_path, params).stream(steps, device, execution.get_worker_count())
    )
    return measure_on_device(lambda: trainer.step(*next(stream)), device)


def report_training(preset: Preset, crops_path: Path, device: torch.device) -> None:
    """Print the step time of each network and loss, and the estimated hours of the whole grid."""
    grid, step_hours, warm_up_hours = preset.grid, 0.0, 0.0
    neighbour_counts = sorted({min(grid.neighbours), max(grid.neighbours)})
    for network, loss in product(grid.networks, grid.losses):
        make_config = partial(
            ModelParams,
            network=network,
            architecture=preset.architecture[network],
            loss=loss,
            noise=max(grid.noise),
        )
        configs = [make_config(neighbours=count) for count in neighbour_counts]
        warm_up_seconds, step_seconds = np.transpose(
            [measure_training(preset, config, crops_path, device) for config in configs]
        )
        all_step_seconds = np.interp(grid.neighbours, neighbour_counts, step_seconds)
        job_hours = all_step_seconds * preset.train[network].steps / 3600
        step_hours += job_hours.sum() * len(grid.noise)
        warm_up_hours += warm_up_seconds.mean() * len(grid.neighbours) * len(grid.noise) / 3600
        times = ", ".join(
            f"{1e3 * seconds:.2f} ms with {count}"
            for seconds, count in zip(step_seconds, neighbour_counts, strict=True)
        )
        print(
            f"{network:9}{loss:9}{times} neighbours; warm-up {warm_up_seconds.mean():.0f} s; "
            f"the longest job {60 * job_hours.max():.0f} min",
            flush=True,
        )
    model_count = len(list(product(grid.networks, grid.neighbours, grid.noise, grid.losses)))
    print(
        f"Training the {model_count} models of {preset.name} takes "
        f"{step_hours + warm_up_hours:.1f} hours on this device: {step_hours:.1f} of steps, and "
        f"{warm_up_hours:.1f} of warm-up if no job finds its compilation cached."
    )


def report_loading(preset: Preset, crops_path: Path, device: torch.device) -> None:
    """Print the time to load a batch, as on a device whose memory is too small for all crops."""
    batches = BatchLoader(crops_path, preset.train[preset.grid.networks[0]])
    worker_count = ExecutionOptions(str(device), preset.loader_workers).get_worker_count()
    stream = batches.stream_from_file(range(10**9), device, worker_count)
    duration = measure_on_device(lambda: next(stream), device)[1]
    print(f"A batch from the page cache, with {worker_count} workers: {1e3 * duration:.2f} ms")


def report_contours(device: torch.device) -> None:
    """Print the time per image of `fast` and of globalization."""
    image = data.coffee()[:321, :481]
    fast = load_detector("fast", device=device)
    pixel = Detector.load(find_weights("pixel"), device=device)
    batch = torch.from_numpy(image).to(device).permute(2, 0, 1).expand(8, -1, -1, -1) / 255
    duration = measure_on_device(lambda: fast(batch), device)[1]
    print(f"fast, in batches of 8: {1e3 * duration / 8:.1f} ms an image")
    cases = [pixel.connectivity(image)] * 8
    for name in dict.fromkeys([str(device), "cpu"]):
        duration = min(measure_seconds(list, globalize_all(cases, device=name)) for _ in range(2))
        print(f"Globalization on {name}: {duration / 8:.2f} s an image")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu")
    parser.add_argument("--device", default="cuda", help="The torch device to time.")
    parser.add_argument("--preset", default="paper", help="The preset whose hours to estimate.")
    options = parser.parse_args()
    device = validate_device(options.device)
    preset = load_preset(Path(__file__).parents[1] / "params.yaml", {"preset": options.preset})
    torch.backends.cudnn.benchmark = True  # as in the pipeline's jobs
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    print(
        torch.cuda.get_device_name(device) if device.type == "cuda" else device, torch.__version__
    )
    report_contours(device)
    shape = CROP_COUNT, preset.crops.size, preset.crops.size, 3
    # A cache of earlier compilations would hide their time.
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = directory
        with create_crop_file(crops_path := Path(directory, "crops.h5"), shape[1:]) as dataset:
            append_crops(
                dataset, np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
            )
        report_loading(preset, crops_path, device)
        report_training(preset, crops_path, device)


if __name__ == "__main__":
    main()
