from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from predseg.data.splits import list_split_images
from predseg.io.images.decode import read_rgb
from predseg.ownership.figure_ground import LabelledImage, list_labelled_images, split_train_val
from predseg.ownership.natural_images.best import BestTcNet
from predseg.ownership.natural_images.samples import (
    assemble_sample,
    compute_network_input,
    convert_to_crops,
)
from predseg.ownership.natural_images.targets import create_labelled_sample, create_synthetic_sample
from predseg.runtime import thread_map
from predseg.training.distillation import sample_resized_crops, write_distillation_samples
from workflow.lib.script import run_job

MIN_SIDE_FRACTION = 0.8  # a crop covers at least this fraction of an image's shorter side

with run_job(snakemake) as job:
    teacher = BestTcNet.load(job.input.teacher, job.device, job.input.backbone)
    # A single pass at the original scale takes a tenth of the time of all test-time scales.
    teacher = replace(teacher, looks=[1])
    labelled_images = list_labelled_images(job.input.labels, job.input.images)
    train_images, _ = split_train_val(labelled_images, job.settings.val_count)

    @torch.no_grad()
    def create_pseudo_labelled_sample(path: Path) -> Tensor:
        network_input = compute_network_input(read_rgb(path), teacher.fast)
        return assemble_sample(network_input, *teacher.predict_heads(network_input))

    def read_labelled_sample(labelled_image: LabelledImage) -> Tensor:
        image, annotations = labelled_image.read()
        return create_labelled_sample(compute_network_input(image, teacher.fast), annotations)

    # Each task is a function that creates a full-size sample, and the count of crops from it.
    tasks: list[tuple[Callable[[], Tensor], int]] = [
        (partial(create_pseudo_labelled_sample, path), job.settings.crops_per_unlabelled_image)
        for path in list_split_images(job.input.unlabelled_images).values()
    ]
    for seed in range(job.settings.synthetic_count):
        tasks.append((partial(create_synthetic_sample, seed, teacher.fast), 1))
    if crop_count := job.settings.crops_per_labelled_image:
        tasks += [(partial(read_labelled_sample, image), crop_count) for image in train_images]

    def sample_crops(index: int) -> np.ndarray:
        create_sample, count = tasks[index]
        sample, rng = convert_to_crops(create_sample()[None])[0], np.random.default_rng(index)
        return sample_resized_crops(sample, rng, job.settings.crop_size, count, MIN_SIDE_FRACTION)

    batches = thread_map(sample_crops, range(len(tasks)), job.threads)
    write_distillation_samples(job.output.samples, batches)
