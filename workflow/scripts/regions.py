import numpy as np

from predseg.data.splits import open_maps
from predseg.detectors.calibration import Calibration
from predseg.io.files import read_json, write_json
from predseg.scoring.pairing import create_loaders
from predseg.scoring.protocol import Protocol
from predseg.scoring.region_benchmark import score_hierarchies
from predseg.spectral.hierarchy import compute_ucm
from workflow.lib.script import run_job

with run_job(snakemake) as job, open_maps(job.input.strength) as strength_maps:
    calibration = Calibration(**read_json(job.input.calibration))

    def compute_hierarchy(image_id: str) -> np.ndarray:
        return compute_ucm(calibration.apply(strength_maps[image_id][()]))

    loaders = create_loaders(strength_maps, compute_hierarchy, job.input.ground_truth)
    scores = score_hierarchies(loaders, Protocol(job.settings.threshold_count), job.threads)
    threshold = float(scores.find_optimum("covering")[0])
    write_json(job.output.scores, scores.get_summary_metrics() | {"region_threshold": threshold})
