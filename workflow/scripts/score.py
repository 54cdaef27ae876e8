import numpy as np

from predseg.data.splits import open_maps
from predseg.detectors.calibration import Calibration
from predseg.io.files import read_json
from predseg.scoring.benchmark import score_predictions
from predseg.scoring.metrics import write_counts
from predseg.scoring.pairing import create_loaders
from predseg.scoring.protocol import Protocol
from workflow.lib.script import run_job

with run_job(snakemake) as job, open_maps(job.input.contours) as contours:
    calibration = Calibration(**read_json(job.input.calibration)) if job.input.calibration else None

    def read_contours(image_id: str) -> np.ndarray:
        values = contours[image_id][()]
        return values if calibration is None else calibration.apply(values)

    loaders = create_loaders(contours, read_contours, job.input.ground_truth)
    if "tolerance" in job.settings.protocol:  # a custom benchmark, whose annotations may be faulty
        job.echo_warnings()
    scores = score_predictions(loaders, Protocol(**job.settings.protocol), job.threads)
    write_counts(job.output.counts, scores)
    print(f"ODS {scores.ods.f:.4f}")
