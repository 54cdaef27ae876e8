from functools import partial

from predseg.data.splits import list_split_images, map_images, open_maps
from predseg.model.weights import find_custom_code, load_weights
from predseg.spectral.extraction import extract_connectivity
from workflow.lib.script import run_job

with run_job(snakemake) as job, open_maps(job.output.connectivity, "w") as file:
    code = find_custom_code(job.input.weights, job.input.custom_code)
    model, _ = load_weights(job.input.weights, **code)
    model = model.copy_first_layers(job.settings.layer + 1).to(job.device)
    extract = partial(extract_connectivity, model, layer=job.settings.layer)
    image_paths = list_split_images(job.input.images, job.settings.max_image_count)
    for image_id, connectivity in map_images(extract, image_paths, job.threads):
        connectivity.write(file, image_id)
