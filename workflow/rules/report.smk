# Drawing a report, and publishing it when one of its files is the target.


RESULT_FILE_PATTERNS = [
    r"table1\.(?:csv|md|tex)|table1-proximity\.csv",
    r"fig[123]\.(?:png|pdf)",
    r"(?:grid|losses)\.(?:csv|png)",
    r"curves\.csv|metrics\.json|provenance\.json|studies\.md|index\.html|ownership\.csv",
    r"extensions/(?:scores\.csv|ablations\.csv|extensions\.(?:md|png|pdf))",
    r"(?:extensions/)?(?:benchmarks\.(?:csv|md)|benchmark-[\w-]+\.(?:png|pdf))",
    r"ownership/[a-z]+-(?:truth|results|motorcycle)\.png",
    r"sweep[\w-]*/scores\.(?:csv|md|png|pdf)",
]


rule report:
    """Draw the tables and figures of the paper, a sweep, the extensions or ownership."""
    input:
        unpack(get_inputs),
    output:
        report=report(
            directory("<job>/report"),
            patterns=["{file}.png", "{file}.csv"],
            caption="../report/caption.rst",
            category="{name}",
            labels={"file": "{file}"},
        ),
    log:
        "<log>",
    benchmark:
        "<benchmark>"
    pathvars:
        **get_job_paths("report"),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=2000,
    params:
        job=get_job_params,
    script:
        "../scripts/report.py"


rule result:
    """Publish the whole report to which a file in results/ belongs."""
    input:
        get_result_inputs,
    output:
        "results/{preset}/{file}",
    log:
        LOGS_DIRECTORY / "result/{preset}/{file}.log",
    wildcard_constraints:
        preset="[^/]+",
        file="|".join(RESULT_FILE_PATTERNS),
    localrule: True
    run:
        publish_reports([get_report_target(wildcards.file)], log)
