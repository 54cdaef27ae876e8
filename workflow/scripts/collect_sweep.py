from predseg.io.files import write_json
from predseg.scoring.metrics import read_counts
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    scores = list(map(read_counts, job.input.counts))
    rows = [
        row | point_scores.get_summary_metrics()
        for row, point_scores in zip(job.settings.rows, scores, strict=True)
    ]
    summary = {"name": job.settings.name, "images": len(scores[0].counts), "rows": rows}
    write_json(job.output.source / "summary.json", summary)
    write_json(job.output.source / "provenance.json", job.build_provenance())
