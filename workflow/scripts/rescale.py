from predseg.data.image_sources import list_image_names
from predseg.data.params import RescaleParams
from predseg.data.preprocessing import write_rescaled_images
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = RescaleParams(**job.settings.rescale)
    image_names = job.settings.image_names or list_image_names(job.input.images)
    write_rescaled_images(job.output.images, job.input.images, image_names, params, job.threads)
