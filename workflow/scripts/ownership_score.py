from predseg.data.crop_file import open_crops
from predseg.io.files import write_json
from predseg.ownership.baselines import score_baselines
from predseg.ownership.evaluation import score_scenes
from predseg.ownership.examples import save_example
from predseg.ownership.ground_truth import unpack_crop
from predseg.ownership.motorcycle import score_motorcycle
from predseg.ownership.unet import UNetTcNet
from predseg.scoring.boundaries import make_thresholds
from workflow.lib.script import run_job

EXAMPLE_COUNT = 3

with run_job(snakemake) as job:
    model = UNetTcNet.load(job.input.weights, job.device)
    thresholds = make_thresholds(job.settings.threshold_count)
    overall_scores, *category_scores = score_scenes(model, job.input.test, thresholds, job.threads)

    for index, crop in enumerate(open_crops(job.input.test)[:EXAMPLE_COUNT]):
        image, ground_truth = unpack_crop(crop)
        prediction = model.predict(image, model.max_megapixels)
        path = job.output.examples / f"scene{index}.npz"
        save_example(path, image, ground_truth, prediction, model.threshold)

    metrics = {
        "all": overall_scores.get_summary_metrics() | score_baselines(job.input.test),
        "categories": {
            category: scores.get_summary_metrics()
            for category, scores in zip(model.categories, category_scores, strict=True)
        },
        "motorcycle": score_motorcycle(model, thresholds, job.output.examples / "motorcycle.npz"),
    }
    write_json(job.output.scores, metrics)
