from predseg.data.params import ScenesParams
from predseg.data.synthetic.scenes import write_scenes
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    write_scenes(job.staging_directory, ScenesParams(**job.settings.scenes))
