import numpy as np

from predseg.io.files import write_json
from predseg.ownership.evaluation import score_scenes
from predseg.ownership.examples import load_sample_images, pack_prediction
from predseg.ownership.figure_ground import list_labelled_images, score_figure_ground
from predseg.ownership.inference import read_tcnet
from predseg.ownership.motorcycle import score_motorcycle
from predseg.scoring.boundaries import make_thresholds
from workflow.lib.script import run_job

MAX_SCENE_COUNT = 50

with run_job(snakemake) as job:
    model = read_tcnet(job.input.weights, job.device, job.input.backbone)
    test_images = list_labelled_images(job.input.labels, job.input.images)
    thresholds = make_thresholds(job.settings.threshold_count)
    motorcycle_path = job.output.examples / "motorcycle.npz"

    test_scores = score_figure_ground(model.predict, test_images, thresholds, job.threads)
    scene_scores, *_ = score_scenes(
        model, job.input.scenes, thresholds, job.threads, MAX_SCENE_COUNT
    )
    metrics = {
        "figure-ground": test_scores.get_summary_metrics(),
        "motorcycle": score_motorcycle(model, thresholds, motorcycle_path),
        "drawn": scene_scores.get_summary_metrics(),
    }
    write_json(job.output.scores, metrics)

    predictions = {}
    for name, image in load_sample_images().items():
        if name == "motorcycle":  # `score_motorcycle` has saved this prediction
            predictions[name] = np.load(motorcycle_path)["predicted"]
        else:
            predictions[name] = pack_prediction(model.predict(image), model.threshold)
    np.savez_compressed(job.output.examples / "samples.npz", allow_pickle=False, **predictions)
