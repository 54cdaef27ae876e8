from functools import partial

from predseg.detectors.fast.detector import FastDetector
from predseg.io.files import write_json
from predseg.ownership.baselines import compute_convexity_accuracy, predict_lower_side
from predseg.ownership.figure_ground import list_labelled_images, score_figure_ground
from predseg.ownership.natural_images.samples import FAST_GRANULARITY
from predseg.scoring.boundaries import make_thresholds
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    test_images = list_labelled_images(job.input.labels, job.input.images)
    predict = partial(
        predict_lower_side, FastDetector.load(job.input.fast, granularity=FAST_GRANULARITY)
    )
    thresholds = make_thresholds(job.settings.threshold_count)
    lower_side_scores = score_figure_ground(predict, test_images, thresholds, job.threads)
    scores = {
        "lower side owns": lower_side_scores.get_summary_metrics(),
        "convex side owns": {"side_accuracy": compute_convexity_accuracy(test_images, job.threads)},
    }
    write_json(job.output.scores, scores)
