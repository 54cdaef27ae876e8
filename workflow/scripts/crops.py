from predseg.data.image_sources import list_image_names
from predseg.data.params import CropsParams
from predseg.data.preprocessing import write_crops
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = CropsParams(**job.settings.crops)
    image_names = job.settings.image_names or list_image_names(job.input.images)
    image_counts = write_crops(job.output.crops, job.input.images, image_names, params, job.threads)
    print(image_counts)
