import cv2
import numpy as np

from predseg.data.splits import list_split_images, map_images
from predseg.detectors.classical import CLASSICAL_DETECTORS
from predseg.scoring.benchmark import score_predictions
from predseg.scoring.metrics import write_counts
from predseg.scoring.pairing import create_loaders, pair_files
from predseg.scoring.predictions import read_prediction
from predseg.scoring.protocol import BSDS500, PROXIMITY
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    cv2.setNumThreads(1)
    if job.input.published_maps:
        pairs = pair_files(job.input.published_maps, job.input.ground_truth)
        maps = {truth_path.stem: read_prediction(path) for path, truth_path in pairs}
    else:
        detect = CLASSICAL_DETECTORS[job.settings.method]
        image_paths = list_split_images(job.input.images)
        maps = dict(map_images(lambda image: np.stack([*detect(image)]), image_paths, job.threads))
    loaders = create_loaders(maps, maps.__getitem__, job.input.ground_truth)
    for path, protocol in (job.output.counts, BSDS500), (job.output.proximity_counts, PROXIMITY):
        scores = score_predictions(loaders, protocol, job.threads)
        write_counts(path, scores)
        print(f"ODS {scores.ods.f:.4f}, {protocol.matching}")
