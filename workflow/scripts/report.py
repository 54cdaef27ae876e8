from predseg.report.redraw import write_report_part
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    write_report_part(job.settings.part, job.input.source, job.output.report, job.input.extensions)
