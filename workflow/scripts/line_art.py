import numpy as np

from predseg.data.synthetic.line_art import draw_line_art
from predseg.runtime import thread_map
from predseg.training.distillation import build_distillation_sample, write_distillation_samples
from workflow.lib.script import run_job

with run_job(snakemake) as job:

    def create_sample(index: int) -> np.ndarray:
        image, contours = draw_line_art(np.random.default_rng([1, index]), job.settings.size)
        return build_distillation_sample(image, contours)

    samples = thread_map(create_sample, range(job.settings.count), job.threads)
    write_distillation_samples(job.output.samples, (sample[None] for sample in samples))
