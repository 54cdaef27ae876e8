from predseg.ownership.datasets.base import SplitRequest
from predseg.ownership.datasets.writer import write_split
from predseg.ownership.params import DatasetParams
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    directories = dict(zip(job.settings.directory_names, job.input.directories, strict=True))
    request = SplitRequest(DatasetParams(**job.settings.scenes), job.settings.split, directories)
    write_split(job.output.crops, job.settings.dataset, request, job.threads)
