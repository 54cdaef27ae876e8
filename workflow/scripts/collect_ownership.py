import shutil

from predseg.io.files import read_json, write_json
from predseg.report.ownership.table import build_natural_image_rows
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    directory, scene_rows, natural_image_rows = job.output.source, [], []
    (directory / "weights").mkdir(parents=True)

    for (dataset, source), weights_path, scores_path, examples_directory in zip(
        job.settings.datasets, job.input.weights, job.input.scores, job.input.examples, strict=True
    ):
        scores = read_json(scores_path)
        scene_rows.append({"dataset": dataset, "source": source} | scores["all"])
        for category, metrics in scores["categories"].items():
            scene_rows.append({"dataset": f"{dataset}/{category}", "source": source} | metrics)
        natural_image_rows.append(
            {"dataset": f"motorcycle/{dataset}", "source": "real"} | scores["motorcycle"]
        )
        shutil.copyfile(weights_path, directory / f"weights/{dataset}.safetensors")
        # The examples of a custom data set show its images, so they are not published.
        destination = directory / ("examples" if source == "procedural" else "private") / dataset
        shutil.copytree(examples_directory, destination, ignore=shutil.ignore_patterns(".*"))

    if models := job.settings.figure_ground_models:
        (directory / "samples").mkdir()
        for model, weights_path, examples_directory in zip(
            models, job.input.figure_ground_weights, job.input.figure_ground_examples, strict=True
        ):
            shutil.copyfile(weights_path, directory / f"weights/{model}.safetensors")
            shutil.copyfile(examples_directory / "samples.npz", directory / f"samples/{model}.npz")
        scores = dict(zip(models, map(read_json, job.input.figure_ground_scores), strict=True))
        natural_image_rows += build_natural_image_rows(scores, read_json(job.input.baseline_scores))

    write_json(directory / "scores.json", scene_rows + natural_image_rows)
    write_json(directory / "provenance.json", job.build_provenance())
