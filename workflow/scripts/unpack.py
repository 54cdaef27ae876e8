from predseg.data.download import extract_archive
from predseg.io.files import remove_path
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    extraction_directory = job.staging_directory / "archive"
    extract_archive(job.input.archive, extraction_directory)
    for name in "images", "groundTruth":
        (extraction_directory / "BSR/BSDS500/data" / name).rename(job.staging_directory / name)
    remove_path(extraction_directory)
