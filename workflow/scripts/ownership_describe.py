import numpy as np

from predseg.detectors.fast.detector import FastDetector
from predseg.model.backbones.dino import DinoBackbone
from predseg.ownership.figure_ground import list_labelled_images, split_train_val
from predseg.ownership.natural_images.best import SINGLE_WINDOW_SCALE, extract_feature_windows
from predseg.ownership.natural_images.samples import (
    FAST_GRANULARITY,
    compute_network_input,
    flip_samples,
)
from predseg.ownership.natural_images.targets import create_labelled_sample, create_synthetic_sample
from predseg.runtime import thread_map
from predseg.training.distillation import write_distillation_samples
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    backbone = DinoBackbone(job.input.backbone, 1, job.device)
    fast, window_size = (
        FastDetector.load(job.input.fast, job.device, FAST_GRANULARITY),
        job.settings.window_size,
    )
    labelled_images = list_labelled_images(job.input.labels, job.input.images)
    train_images, _ = split_train_val(labelled_images, job.settings.val_count)

    def extract_windows(index: int) -> np.ndarray:
        """Return the windows of a labelled image, or past those, of a synthetic scene."""
        if index >= len(train_images):
            sample = create_synthetic_sample(index - len(train_images), fast)
            return extract_feature_windows(backbone, sample, SINGLE_WINDOW_SCALE, window_size)
        image, annotations = train_images[index].read()
        sample = create_labelled_sample(compute_network_input(image, fast), annotations)
        views = sample, flip_samples(sample)  # alternating across scales and images
        windows = [
            extract_feature_windows(backbone, views[view_index % 2], scale, window_size)
            for view_index, scale in enumerate(job.settings.scales, start=index)
        ]
        return np.concatenate(windows)

    indices = range(len(train_images) + job.settings.synthetic_count)
    write_distillation_samples(
        job.output.samples, thread_map(extract_windows, indices, job.threads)
    )
