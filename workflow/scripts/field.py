from predseg.data.splits import list_split_images
from predseg.detectors.best.colour_field import (
    compute_colour_features,
    convert_to_lab,
    save_colour_field,
    train_colour_field,
)
from predseg.io.images.decode import read_rgb
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = job.settings.field
    images = map(read_rgb, list_split_images(job.input.images, params["images"]).values())
    features = [compute_colour_features(convert_to_lab(rgb), params["stride"]) for rgb in images]
    field = train_colour_field(features, params["steps"], params["seed"])
    save_colour_field(job.output.weights, field, {"field": params})
