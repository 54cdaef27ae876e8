# The targets besides the default. These rules have no outputs, so they run every time.


rule studies:
    """Run all the studies and sweeps, and write results/<preset>/."""
    input:
        lambda _: list_report_paths("studies", *PLAN.list_sweeps()),
    log:
        LOGS_DIRECTORY / "studies.log",
    localrule: True
    run:
        publish_reports(["studies", *PLAN.list_sweeps()], log)


rule literal:
    """Train the linear model and Predseg1 as in the paper's text, and write results/<preset>/."""
    input:
        lambda _: run_preflight(PLAN.validate_literal_study),
        lambda _: list_report_paths("literal"),
    log:
        LOGS_DIRECTORY / "literal.log",
    localrule: True
    run:
        publish_reports(["literal"], log)


rule sweeps:
    """Run each ablation that lists values, and write results/<preset>/sweep-<name>/."""
    input:
        lambda _: list_report_paths(*call_or_exit(PLAN.list_sweeps, True)),
    log:
        LOGS_DIRECTORY / "sweeps.log",
    localrule: True
    run:
        publish_reports(PLAN.list_sweeps(), log)


rule ablations:
    """Run all the ablations, and publish those that are sweeps."""
    input:
        lambda _: list_output_paths(PLAN.plan_target, "ablations"),
        lambda _: list_report_paths(*PLAN.list_sweeps()),
    log:
        LOGS_DIRECTORY / "ablations.log",
    localrule: True
    run:
        publish_reports(PLAN.list_sweeps(), log)


rule extensions:
    """Write results/<preset>/extensions/: the detectors best and fast, and their regions."""
    input:
        lambda _: list_report_paths("extensions"),
    log:
        LOGS_DIRECTORY / "extensions.log",
    localrule: True
    run:
        publish_reports(["extensions"], log)


rule ownership:
    """Write results/<preset>/ownership.csv and ownership/: TcNet on each data set."""
    input:
        lambda _: list_report_paths("ownership"),
    log:
        LOGS_DIRECTORY / "ownership.log",
    localrule: True
    run:
        publish_reports(["ownership"], log)


rule model:
    """Train one grid configuration: --config member=linear-n20-a0.1-factor."""
    input:
        lambda _: call_or_exit(PLAN.plan_model, config.get("member")).path,
    log:
        LOGS_DIRECTORY / "model.log",
    localrule: True
    run:
        print_and_log(log, f"The model is {input}.")


rule status:
    """Show the state of each grid configuration, and the remaining jobs."""
    input:
        lambda _: run_preflight(PLAN.plan_report, "paper"),
    log:
        LOGS_DIRECTORY / "status.log",
    localrule: True
    run:
        print_and_log(log, maintenance.format_progress(PLAN))


rule clean:
    """List this preset's obsolete jobs. With --config confirm=yes, delete them."""
    input:
        lambda _: run_preflight(maintenance.validate_data_visibility, PLAN),
    log:
        LOGS_DIRECTORY / "clean.log",
    localrule: True
    run:
        clean_obsolete_jobs(log)


# One target for each other study, and for each function that lib/plan/targets.py registers.
for target_name in sorted(TARGETS.keys() - {"ablations", "literal"}):

    rule:
        name:
            target_name
        input:
            lambda _, name=target_name: list_output_paths(PLAN.plan_target, name),
        localrule: True
