# docs/pipeline.md describes the targets, and docs/adding-a-rule.md how the rules work.
from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/paper.smk"
include: "workflow/rules/extensions.smk"
include: "workflow/rules/ownership.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/targets.smk"
include: "workflow/rules/dvc.smk"


rule publish:
    """Write results/<preset>/, with the studies that have finished. This is the default."""
    default_target: True
    input:
        lambda _: list_report_paths("paper"),
    log:
        LOGS_DIRECTORY / "publish.log",
    localrule: True
    run:
        publish_reports(["paper"], log)
