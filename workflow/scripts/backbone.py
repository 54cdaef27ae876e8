import shutil

from predseg.model.backbones.hub import fetch_backbone
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    cache_directory = fetch_backbone(job.settings.repository, job.settings.revision)
    shutil.copytree(cache_directory, job.output.files, copy_function=shutil.copyfile)
