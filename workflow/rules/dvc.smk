# The stages of dvc.yaml. Each copies finished jobs to exports/<preset>/.


rule export_data:
    """Export the hashes of custom data, networks and benchmarks."""
    input:
        lambda _: run_preflight(PLAN.hash_custom_inputs),
    log:
        LOGS_DIRECTORY / "export_data.log",
    localrule: True
    run:
        export_hashes()


rule export_models:
    """Export the grid's weights and losses."""
    input:
        lambda _: list_output_paths(PLAN.plan_train_stage),
    log:
        LOGS_DIRECTORY / "export_models.log",
    localrule: True
    run:
        export_stage("models", PLAN.plan_train_stage())


rule export_scores:
    """Export the calibrations, the counts and the selected detectors."""
    input:
        lambda _: list_output_paths(PLAN.plan_score_stage),
    log:
        LOGS_DIRECTORY / "export_scores.log",
    localrule: True
    run:
        export_stage("scores", PLAN.plan_score_stage())


rule export_report:
    """Export the report, and the metrics and plots that DVC shows."""
    input:
        lambda _: list_report_paths("paper"),
    log:
        LOGS_DIRECTORY / "export_report.log",
    localrule: True
    run:
        exports.export_report(EXPORT_DIRECTORY, PLAN.plan_report("paper"))
