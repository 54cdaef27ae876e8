"""`python -m benchmarks.scaling`: how time and peak memory grow with the size of the problem.

Each measurement has a process of its own, and imports only what it needs, so that its peak memory
is its own.
"""

import math
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.inputs import compute_dense_map, read_annotated_images
from benchmarks.timing import measure_mean_seconds, measure_seconds
from predseg.ops.resize import resize_image
from predseg.runtime import disable_heap_trimming

ImageTimer = Callable[[np.ndarray, list[np.ndarray]], float]  # seconds for an annotated image
SizeTimer = Callable[[Any], float]  # seconds for a problem size


def time_globalization(image: np.ndarray, _annotations: list[np.ndarray]) -> float:
    from benchmarks.models import load_bundled_detector
    from predseg.spectral.globalization import globalize

    detector = load_bundled_detector("pixel")
    detector.contours(image[:64, :64])  # warm-up
    return measure_seconds(globalize, detector.connectivity(image))


def time_scoring(image: np.ndarray, annotations: list[np.ndarray], scale_tolerance: bool) -> float:
    """Without `scale_tolerance`, the matching distance in pixels is that of a 481×321 image."""
    from predseg.scoring.benchmark import score_maps
    from predseg.scoring.protocol import Protocol

    factor = 1 if scale_tolerance else math.hypot(481, 321) / math.hypot(*image.shape[:2])
    protocol = Protocol(99, 0.0075 * factor)
    score_maps([np.eye(9)], [[np.eye(9)]])  # warm-up
    return measure_seconds(score_maps, [compute_dense_map(image)], [annotations], protocol, 1)


def time_pixel_count(timer: ImageTimer, tile_count: int) -> float:
    """Return the mean time for ten images if `tile_count` is 1, or for their mosaic if it is 10."""
    samples = [
        [np.rot90(array, array.shape[0] > array.shape[1]) for array in (image, *annotations[:4])]
        for image, annotations in read_annotated_images(10)
    ]
    if tile_count == 10:
        tile_sets = zip(*samples, strict=True)
        samples = [[np.hstack([np.vstack(tiles[:5]), np.vstack(tiles[5:])]) for tiles in tile_sets]]
    return float(np.mean([timer(image, annotations) for image, *annotations in samples]))


def time_neighbour_count(task: str, neighbours: int) -> float:
    """Time the pixel model's `contours` after training, or else a step with the loss `task`.

    The step is the linear model's, on one 256 px crop.
    """
    import torch

    from benchmarks.models import make_dense_config
    from predseg.detectors.paper.training import load_bundled_config
    from predseg.model.model import Model
    from predseg.spectral.extraction import extract_connectivity
    from predseg.spectral.globalization import globalize
    from predseg.training.self_supervised import PredictionTrainer

    torch.set_flush_denormal(True)
    images = [image for image, _ in read_annotated_images(4)]
    crops = torch.stack(
        [torch.from_numpy(image[:256, :256]).permute(2, 0, 1) / 255 for image in images]
    )
    network, loss = ("pixel", "factor") if task == "contours" else ("linear", task)
    model_config, params = load_bundled_config(network, neighbours=neighbours, loss=loss, steps=60)
    model = Model(make_dense_config(model_config))
    trainer = PredictionTrainer(model, params)
    if task != "contours":
        return min(measure_seconds(trainer.step, 0, crop[None]) for crop in crops)
    for step in range(params.steps):
        trainer.step(step, crops[..., 64:160, 64:160])

    def detect_contours(image: np.ndarray) -> None:
        globalize(extract_connectivity(model, image))

    detect_contours(images[0][:64, :64])  # warm-up
    return measure_mean_seconds(detect_contours, zip(images))


def time_batch_size(batch_size: int) -> float:
    """Return the seconds per image of `fast`."""
    import torch

    from predseg.detectors.registry import load_detector

    detector, batch = load_detector(), torch.rand(batch_size, 3, 321, 481)
    detector(batch[:1])  # warm-up
    return measure_seconds(detector, batch) / batch_size


def time_image_size(task: str, size: str) -> float:
    """Time the `contours` of `fast`, or their `scoring`, on images upsampled to `size` (W×H)."""
    from predseg.api import Protocol, load_detector, score_maps

    width, height = map(int, size.split("×"))
    detector, protocol, durations = load_detector(), Protocol(thin_truth=True), []
    score_maps([detector.contours(np.eye(32))], [[np.eye(32)]])  # warm-up
    for image, (annotation, *_) in read_annotated_images(4):
        large_image = resize_image(image, (height, width), Image.Resampling.BICUBIC)
        ground_truth = resize_image(annotation, (height, width), Image.Resampling.NEAREST)
        if task == "contours":
            durations.append(measure_seconds(detector.contours, large_image))
        else:
            contours = detector.contours(large_image)
            durations.append(measure_seconds(score_maps, [contours], [[ground_truth]], protocol, 1))
    return float(np.mean(durations))


def format_measurement(timer: SizeTimer, size: object) -> str:
    """Run `timer` for `size`, and return its time and this process's peak memory as text."""
    disable_heap_trimming()
    seconds = timer(size)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return f"{size}: {seconds:.3f} s, {megabytes:.0f} MB"


def report_scaling(name: str, timer: SizeTimer, sizes: list[Any]) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        measurements = pool.map(partial(format_measurement, timer), sizes)
        print(f"{name:26}{' | '.join(measurements)}", flush=True)


def main() -> None:
    image_timers: dict[str, ImageTimer] = {
        "globalization": time_globalization,
        "scoring, tolerance fixed": partial(time_scoring, scale_tolerance=False),
        "scoring, tolerance grows": partial(time_scoring, scale_tolerance=True),
    }
    for name, timer in image_timers.items():
        report_scaling(name, partial(time_pixel_count, timer), [1, 10])
    for task in "factor", "position", "contours":
        report_scaling(f"neighbours, {task}", partial(time_neighbour_count, task), [20, 48, 120])
    report_scaling("batches", time_batch_size, [1, 8, 64])
    image_sizes = ["481×321", "1280×720", "2048×1024"]
    for task in "contours", "scoring":
        report_scaling(f"benchmark, {task}", partial(time_image_size, task), image_sizes)


if __name__ == "__main__":
    main()
