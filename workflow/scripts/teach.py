from itertools import chain
from pathlib import Path

import numpy as np

from predseg.data.crop_file import open_crops
from predseg.data.splits import list_split_images, open_maps
from predseg.detectors.best.decoder import append_feature_gradients
from predseg.io.files import read_json
from predseg.io.images.decode import read_rgb
from predseg.runtime import thread_map
from predseg.training.distillation import (
    build_distillation_sample,
    extract_tiles,
    write_distillation_samples,
)
from workflow.lib.script import run_job

# Where the teacher has no contour, its odds can be 0, which would veto the assistant's.
MIN_TEACHER_ODDS = 0.02

with run_job(snakemake) as job:
    scale = read_json(job.input.calibration)["scale"]
    # These three lists and `job.input.images` have one element for each split.
    strength_maps = list(map(open_maps, job.input.teacher_strength))
    assistant_maps = list(map(open_maps, job.input.assistant_strength or []))
    gradient_maps = list(map(open_maps, job.input.gradients or []))
    images = [
        (split_index, image_id, path)
        for split_index, directory in enumerate(job.input.images)
        for image_id, path in list_split_images(directory).items()
    ]

    def create_tiles(split_index: int, image_id: str, path: Path) -> np.ndarray:
        student_input = read_rgb(path)
        if gradient_maps:
            gradients = gradient_maps[split_index][image_id][()]
            student_input = append_feature_gradients(student_input, gradients)
        odds = (strength_maps[split_index][image_id][()] / scale) ** job.settings.power
        if assistant_maps:
            weight = job.settings.assistant_weight
            assistant_odds = assistant_maps[split_index][image_id][()]
            odds = (odds + MIN_TEACHER_ODDS) ** (1 - weight) * assistant_odds**weight
        sample = build_distillation_sample(student_input, odds / (1 + odds))
        return extract_tiles(sample, job.settings.tile_size, job.settings.tiles_per_image)

    line_art = open_crops(job.input.line_art) if job.input.line_art else []
    batches = thread_map(lambda image: create_tiles(*image), images, job.threads)
    write_distillation_samples(
        job.output.samples, chain(batches, (sample[None] for sample in line_art))
    )
