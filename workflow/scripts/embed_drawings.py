import numpy as np

from predseg.data.crop_file import open_crops
from predseg.detectors.best.decoder import append_feature_gradients, compute_feature_gradients
from predseg.model.backbones.dino import DinoBackbone
from predseg.runtime import thread_map
from predseg.training.distillation import write_distillation_samples
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    backbone = DinoBackbone(job.input.backbone, job.settings.upsampling_factor, job.device)

    def insert_gradients(sample: np.ndarray) -> np.ndarray:
        image, contours = np.dsplit(sample, [3])
        gradients = compute_feature_gradients(backbone.extract_features(image))
        return np.dstack([append_feature_gradients(image, gradients), contours])

    samples = thread_map(insert_gradients, open_crops(job.input.line_art), job.threads)
    write_distillation_samples(job.output.samples, (sample[None] for sample in samples))
