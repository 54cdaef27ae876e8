from predseg.data.archives import Archive
from predseg.data.download import download_archive
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    # The output is only a symbolic link, so that Snakemake never deletes the downloaded bytes.
    path = download_archive(Archive(**job.settings.archive), job.directory)
    job.output.archive.symlink_to(path.name)
