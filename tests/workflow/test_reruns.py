"""Which jobs rerun after each event.

Dry runs cover every event. Real runs cover each way in which Snakemake and DVC act on a plan.
"""

import re
import shutil

import pytest

from tests.workflow.project import count_by_rule, wait_until

DVC_TARGETS = "export_data", "export_models", "export_scores", "export_report", "publish"
COMMANDS = {"snakemake": ["snakemake"], "dvc": ["dvc", "repro"]}
REPORT_JOBS = {"collect": 1, "report": 1}


def count_evaluation_jobs(model_count, **upstream_counts):
    """Return the job counts from connectivity onwards, for classes of one model each."""
    per_model = {"connectivity": 2, "globalize": 3, "score": 3, "calibrate": 1, "select": 1}
    counts = {rule: count * model_count for rule, count in per_model.items()}
    return upstream_counts | counts | REPORT_JOBS


def make_harmless_edits(project):
    for path in [*project.data.rglob("*"), *project.get_job_directory().glob("crops/*/*")]:
        path.touch()
    project.append_text("predseg/model/field.py", '# A comment.\n"""A docstring."""')
    for module in "io/images/decode", "training/loop":
        path = project.root / f"predseg/{module}.py"
        text, count = re.subn(r'(raise \w+Error\(\s*f?")', r"\1Edited: ", path.read_text())
        assert count
        path.write_text(text)
    project.append_text("predseg/model/registry.py", 'NETWORKS["another"] = Linear')
    project.replace_text(
        "predseg/model/registry.py", '"position": P', '"new": FactorLoss, "position": P'
    )
    project.replace_text(
        "predseg/model/catalogue.py", '"factor", "position"', '"factor", "position", "new"'
    )
    # The grid does not contain the position loss.
    project.append_text("predseg/model/position_loss.py", "EDITED = True")
    project.set_param("presets.tiny.resources.linear.mem_mb", 3000)
    project.append_text("params.yaml", "# A comment.")
    project.data = project.data.rename(project.data.with_name("moved data"))


def clone_and_pull(project):
    project.run("dvc", "remote", "add", "-d", "storage", project.root.parent / "remote")
    project.run("dvc", "push")
    project.commit()
    project.run("git", "clone", "-q", ".", "../clone")
    project.root = project.root.with_name("clone")
    project.run("dvc", "pull")


def clone_without_data(project):
    clone_and_pull(project)
    project.data = None


def change_network_parameter(project):
    project.set_param("presets.tiny.train.linear.steps", 4)
    project.remove_directories(".snakemake")


def change_annotation(project):
    directory = project.data / "BSDS500/data/groundTruth/test"
    shutil.copy(directory / "0000.mat", directory / "0001.mat")


def change_benchmark_image(project):
    directory = project.data / "BSDS500/data/images/test"
    shutil.copy(directory / "0000.jpg", directory / "0001.jpg")


def delete_crops(project):
    project.remove_directories("scratch/jobs/crops")


def delete_crops_and_extend_grid(project):
    delete_crops(project)
    project.set_param("presets.tiny.grid.networks", ["pixel", "linear", "predseg1"])


def set_param(dotted_key, value):
    return lambda project: project.set_param(dotted_key, value)


def replace_text(path, old, new):
    return lambda project: project.replace_text(path, old, new)


def edit_module(module):
    return lambda project: project.append_text(f"predseg/{module}.py", "EDITED = True")


ONE_MODEL, BOTH_MODELS = count_evaluation_jobs(1, train=1), count_evaluation_jobs(2, train=2)
ALL_JOBS = BOTH_MODELS | {"crops": 1}
TRAIN_SCRIPT = '    script:\n        "../scripts/train.py"'
# For each event, the function that applies it, and the expected job count of each rule.
EVENTS = {
    "nothing": (lambda project: None, {}),
    "harmless edits": (make_harmless_edits, {}),
    "crops deleted": (delete_crops, {}),
    "clone and pull": (clone_and_pull, {}),
    "clone without data": (clone_without_data, {}),
    "unused parameter": (set_param("train.all.negatives", 3), REPORT_JOBS),
    "network parameter": (change_network_parameter, ONE_MODEL),
    "loss code": (edit_module("model/factor_loss"), BOTH_MODELS),
    "network code": (edit_module("model/networks/linear"), ONE_MODEL),
    "registry entry": (
        replace_text("predseg/model/registry.py", ": Linear", ": lambda p: Linear(p)"),
        ONE_MODEL,
    ),
    "rule parameter": (
        replace_text("workflow/rules/paper.smk", TRAIN_SCRIPT, f"        more=1,\n{TRAIN_SCRIPT}"),
        BOTH_MODELS,
    ),
    "image decoding": (edit_module("io/images/pixels"), ALL_JOBS),
    "numerical flag": (
        replace_text("workflow/lib/script.py", "denormal(True)", "denormal(False)"),
        ALL_JOBS,
    ),
    "crops deleted, grid extended": (
        delete_crops_and_extend_grid,
        count_evaluation_jobs(2, crops=1, train=1),
    ),
    "annotation": (change_annotation, {"score": 4} | REPORT_JOBS),
    "benchmark image": (
        change_benchmark_image,
        {"connectivity": 2, "globalize": 4, "score": 4} | REPORT_JOBS,
    ),
    "globalization parameter": (set_param("globalize.sigma", 2), count_evaluation_jobs(2)),
    "globalization code": (edit_module("ops/nms"), count_evaluation_jobs(2)),
    "plotting code": (edit_module("report/figures"), {"report": 1}),
    "noise level": (set_param("presets.tiny.grid.noise", [0, 0.1]), BOTH_MODELS),
    "new training image": (lambda project: project.add_training_image("astronaut"), ALL_JOBS),
    "changed training image": (
        lambda project: project.add_training_image("astronaut", stem="coffee"),
        ALL_JOBS,
    ),
}
# The first DVC stage that an event outdates.
STAGES = {
    "loss code": "train",
    "noise level": "train",
    "new training image": "train",
    "benchmark image": "score",
    "annotation": "score",
    "globalization parameter": "score",
    "plotting code": "report",
}


@pytest.mark.parametrize("event", EVENTS)
def test_dry_run_plans_the_expected_jobs(event, project):
    apply_event, expected_counts = EVENTS[event]
    apply_event(project)
    jobs = project.plan_jobs()
    assert count_by_rule(jobs) == expected_counts
    # The other events only change the keys of the same rules as one of these.
    if event in STAGES or not expected_counts or event.startswith("crops"):
        assert project.plan_jobs(*DVC_TARGETS) == jobs


@pytest.mark.parametrize(("event", "stage"), STAGES.items())
def test_dvc_sees_the_first_outdated_stage(event, stage, project):
    EVENTS[event][0](project)
    if event.endswith(("image", "annotation")):  # DVC sees data only through the exported digests
        project.run("dvc", "repro", "data")
    assert f"{stage}:" in project.run("dvc", "status", "dvc.yaml").splitlines()


@pytest.mark.reruns
@pytest.mark.parametrize("event", ["harmless edits", "clone and pull", "clone without data"])
def test_real_runs_reuse_every_job(event, project):
    expected_results = project.read_results()
    EVENTS[event][0](project)
    # Each tool is the first to run in one of the two clones.
    for tool in sorted(COMMANDS, reverse=event == "clone without data"):
        assert not project.run_jobs(*COMMANDS[tool])
        assert project.read_results() == expected_results


@pytest.mark.reruns
@pytest.mark.parametrize(("tool", "other_tool"), [("snakemake", "dvc"), ("dvc", "snakemake")])
def test_reverting_a_parameter_restores_the_results_without_jobs(tool, other_tool, project):
    command, original_results = COMMANDS[tool], project.read_results()
    change_network_parameter(project)
    assert count_by_rule(project.run_jobs(*command)) == ONE_MODEL
    changed_results = project.read_results()
    assert changed_results != original_results

    project.run("git", "checkout", "results")
    assert not project.run_jobs(*command) and project.read_results() == changed_results
    assert not project.run_jobs(*COMMANDS[other_tool])

    project.commit()
    project.set_param("presets.tiny.train.linear.steps", 3)
    assert not project.run_jobs(*command) and project.read_results() == original_results

    project.run("git", "checkout", "-f", "HEAD~")
    project.run("dvc", "checkout")
    assert not project.run_jobs(*command) and project.read_results() == original_results


@pytest.mark.reruns
def test_renaming_the_preset_reruns_only_the_report(project):
    expected_results = project.read_results()
    project.replace_text("params.yaml", "tiny", "other")
    assert count_by_rule(project.run_jobs("dvc", "repro")) == REPORT_JOBS
    assert not project.run_jobs("snakemake")
    project.run("git", "checkout", "params.yaml")
    for command in COMMANDS.values():
        assert not project.run_jobs(*command) and project.read_results() == expected_results


@pytest.mark.reruns
def test_dvc_tracks_the_jobs_of_a_forced_rerun(project):
    member = "member=pixel-n4-a0.1-factor"
    [job] = project.run_jobs("snakemake", "model", "--forcerun", "train", "--config", member)
    assert "Step 3 of 3" in project.read_log(job)  # not resumed from its last step
    project.run("dvc", "repro")
    exported_records = list(project.root.glob("exports/tiny/*/*/*/record.json"))
    assert {"train", "score", "report"} < {path.parts[-3] for path in exported_records}
    for path in exported_records:
        original = project.get_job_directory("/".join(path.parts[-3:]))
        assert path.read_bytes() == original.read_bytes()
    assert "train:" not in project.run("dvc", "status", "dvc.yaml")


@pytest.mark.reruns
def test_experiments_lose_no_model_and_can_be_compared(project):
    project.set_param("presets.tiny.train.linear.steps", 4)
    project.run("snakemake")
    untracked_results = project.read_results()
    project.run("dvc", "exp", "run", "-S", "presets.tiny.train.linear.steps=5")
    assert re.search(r"linear\.json +ods", project.run("dvc", "metrics", "diff"))
    project.run("dvc", "plots", "show")
    page = (project.root / "dvc_plots/index.html").read_text()
    assert '"field": "loss"' in page and '"field": "precision"' in page
    project.run("dvc", "checkout", "-f")
    project.set_param("presets.tiny.train.linear.steps", 4)
    assert not project.run_jobs("dvc", "repro") and project.read_results() == untracked_results


@pytest.mark.reruns
@pytest.mark.parametrize("command", ["snakemake export_models", "dvc repro train"])
def test_edits_while_jobs_are_queued_write_nothing_under_an_old_key(command, new_project):
    crops_job, *training_jobs = sorted(new_project.plan_jobs("export_models"))
    with new_project.lock_job(crops_job):
        process = new_project.start(*command.split(), fork=True)
        wait_until(new_project.get_log_path(crops_job).exists)
        new_project.set_param("crops.seed", 1)
        new_project.append_text("predseg/model/factor_loss.py", "EDITED = True")
    assert "changed after this job was planned" in process.communicate()[0]
    assert new_project.list_jobs("crops/") == [crops_job] and new_project.is_finished(crops_job)
    assert not any(map(new_project.is_finished, training_jobs))
