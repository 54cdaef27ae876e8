"""The targets of the paper's pipeline, and what they publish."""

import json
import re
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from predseg.api import load_detector
from predseg.io.weight_header import read_header
from predseg.scoring import Protocol, load_truth, score_folder, score_maps
from tests.workflow.project import count_by_rule, list_rules


def test_results_are_complete_and_record_their_provenance(project):
    results = project.root / "results/tiny"
    table = pd.read_csv(results / "table1.csv")
    assert list(table) == ["model", "source", "recall", "precision", "ods", "ois", "ap"]
    assert list(table[table.source == "measured"].model) == ["pixel", "linear"]
    assert (table.source == "quoted").sum() == 14
    assert "2 images, on cpu; steps: pixel 3, linear 3" in (results / "table1.md").read_text()
    provenance = json.loads((results / "provenance.json").read_text())
    training = provenance["steps"]["train"][0]
    assert project.run("git", "rev-parse", "HEAD~").startswith(training["commit"])
    assert "torch" in training["versions"] and "photographs" in provenance["data"]
    logs = [path.read_text() for path in project.root.glob("scratch/logs/*/*.log")]
    assert all(logs) and sum("Step 3 of 3: loss" in log for log in logs) == 2
    assert not re.search(r"(src|href)=\"(?!data:)", (results / "index.html").read_text())
    assert not (results / "source/private").exists()
    assert not any(b"my project" in content for content in project.read_results().values())


def test_only_the_selected_models_keep_their_connectivity(project):
    paths = sorted(project.get_job_directory().glob("connectivity/*/connectivity.h5"))
    assert [path.parent.name[:12] for path in paths] == ["chosen-linea", "chosen-pixel"]
    with h5py.File(paths[0]) as file:
        assert file["0001"].shape == (2, 16, 22)


def test_the_published_weights_reproduce_the_table(project, tmp_path):
    results, data = project.root / "results/tiny", project.data / "BSDS500/data"
    weights = results / "source/weights/linear.safetensors"
    project.run(
        "predseg", "contours", data / "images/test", "--out", tmp_path / "maps", "--model", weights
    )
    scores = score_folder(tmp_path / "maps", data / "groundTruth/test")
    published = json.loads((results / "metrics.json").read_text())["linear"]
    assert (scores.ods.f, scores.ap) == pytest.approx((published["ods"], published["ap"]), abs=1e-5)


def test_the_proximity_table_scores_the_same_models_dense_maps(project):
    results, data = project.root / "results/tiny", project.data / "BSDS500/data"
    detector = load_detector(results / "source/weights/linear.safetensors")
    dense = replace(detector, params=detector.params.model_copy(update={"suppress": False}))
    maps = {path.stem: dense.contours(path) for path in (data / "images/test").iterdir()}
    scores = score_maps(maps, load_truth(data / "groundTruth/test"), Protocol(matching="proximity"))
    table = pd.read_csv(results / "table1-proximity.csv").set_index(["model", "source"])
    expected = pd.Series(scores.get_summary_metrics())[table.columns]
    assert list(table.loc["linear", "measured"]) == pytest.approx(list(expected), abs=1e-4)
    assert len(table) == 6 and (results / "fig1.pdf").exists()


def test_redrawing_needs_only_the_source_directory(project):
    expected_results = {
        k: v for k, v in project.read_results().items() if k.name != "benchmark_examples.png"
    }
    for path in (project.root / "results/tiny").glob("*.*"):
        path.unlink()
    shutil.rmtree(project.root / "scratch")
    project.run("predseg", "redraw", "results/tiny")
    assert project.read_results() == expected_results


def test_a_cluster_plans_the_paper_before_anything_is_downloaded(new_project):
    new_project.reset_params(complete=True)
    new_project.set_param("preset", "demo")
    new_project.data = None
    output = new_project.run("snakemake", "-n", "--profile", "slurm")
    assert "Preset: paper" in output and "Device: cuda" in output
    assert re.search(r"^train +72$", output, re.M) and re.search(r"^download +2$", output, re.M)
    assert output.count("gpu=1") == 72


def test_the_paper_refuses_other_data_and_a_mistyped_directory(new_project):
    new_project.reset_params(complete=True)
    assert "123,400" in new_project.run("snakemake", "--config", "preset=paper", fails=True)
    new_project.data /= "typo"
    assert "PREDSEG_DATA is" in new_project.run("snakemake", fails=True)


def test_a_bad_parameter_stops_the_run_before_any_job(new_project):
    output = new_project.run("snakemake", "--config", "globalize={sgima: 2}", fails=True)
    assert "globalize.sgima" in output and "Traceback" not in output
    assert not (new_project.root / "scratch/logs").exists()


def test_a_missing_annotation_stops_the_run(new_project):
    (new_project.data / "BSDS500/data/groundTruth/test/0001.mat").unlink()
    assert "only one has 0001" in new_project.run("snakemake", fails=True)


def test_one_model_is_built_alone_in_scratch_space_and_status_shows_it(new_project, tmp_path):
    new_project.env["PREDSEG_SCRATCH"] = str(tmp_path / "fast disk")
    new_project.run("snakemake", "model", "--config", "member=pixel-n4-a0.1-factor")
    [weights] = tmp_path.glob("fast disk/jobs/train/*/weights.safetensors")
    assert load_detector(weights).contours(new_project.data / "coco/coffee.jpg").max() > 0.5
    assert not (new_project.root / "scratch").exists()
    status = new_project.run("snakemake", "status")
    assert re.search(r"linear\S+ +waiting\npixel\S+ +trained\n1 of 2 models", status)


def test_new_work_without_the_recorded_data_is_refused(project):
    project.data = None
    project.set_param("globalize.sigma", 2)
    assert "Set PREDSEG_DATA" in project.run("snakemake", fails=True)


def test_an_incomplete_export_is_not_restored_to_the_cache(project):
    [weights] = project.root.glob("exports/tiny/models/train/pixel*/weights.safetensors")
    weights.unlink()
    shutil.rmtree(project.get_job_directory("train"))
    assert [job[:11] for job in project.plan_jobs("export_models")] == ["train/pixel"]


def test_cleaning_lists_first_and_keeps_jobs_in_use(project):
    def run_clean(*config, **options):
        output = project.run("snakemake", "clean", "--config", "preset=tiny", *config, **options)
        return output if options else set(re.findall(r"MB  (\S+)", output))

    [crops], [linear, pixel] = project.list_jobs("crops/"), project.list_jobs("train/")
    project.set_param("presets.tiny.train.linear.steps", 4)
    assert linear not in run_clean()  # it is exported
    shutil.rmtree(project.root / "exports")
    assert linear in run_clean() and project.is_finished(linear)

    with project.lock_job(pixel):
        assert "still running" in run_clean("confirm=yes", fails=True)
    run_clean("confirm=yes")
    assert [project.is_finished(job) for job in (linear, pixel, crops)] == [False, True, True]

    project.replace_text("params.yaml", "tiny", "other")
    project.run("snakemake", "model", "--config", "member=pixel-n4-a0.1-factor")
    project.replace_text("params.yaml", "other", "tiny")
    assert pixel not in run_clean("confirm=yes", "crops={seed: 1}") and project.is_finished(pixel)

    project.data = None
    assert "PREDSEG_DATA" in run_clean("confirm=yes", fails=True)


def test_status_and_clean_change_no_current_job_and_no_unknown_directory(project):
    def list_mtimes():
        return {path: path.stat().st_mtime_ns for path in project.get_job_directory().rglob("*")}

    # No run of this project recorded this job, so it may belong to another checkout.
    [job, _] = project.list_jobs("train/")
    shutil.copytree(
        project.get_job_directory(job), project.get_job_directory("train/other.0123456789ab")
    )
    expected_mtimes = list_mtimes()
    project.run("snakemake", "status", "--config", "train={all: {steps: 9}}")
    project.run("snakemake", "clean", "--config", "confirm=yes")
    assert list_mtimes() == expected_mtimes


def test_a_second_config_option_is_refused(new_project):
    arguments = "--config", "preset=cpu", "--config", "crops={seed: 1}"
    assert "only the last --config" in new_project.run("snakemake", "-n", *arguments, fails=True)


@pytest.mark.reruns
def test_a_smaller_grid_replaces_committed_results_only_when_confirmed(project):
    command = "snakemake", "--config", "grid={networks: [pixel]}"
    assert "results/tiny-local" in project.run(*command)
    assert not project.run("git", "status", "--porcelain")
    assert "linear,measured" not in (project.root / "results/tiny-local/table1.csv").read_text()
    assert "confirm=yes" in project.run(
        command[0], "results/tiny/fig3.png", *command[1:], fails=True
    )

    (project.root / "results/tiny/notes.txt").write_text("mine")
    project.run(*command, "confirm=yes")
    deleted = project.run("git", "ls-files", "--deleted")
    assert "weights/linear" in deleted and (project.root / "results/tiny/notes.txt").exists()


@pytest.mark.reruns
def test_an_edited_table_is_replaced_only_when_confirmed(project):
    table = project.root / "results/tiny/table1.tex"
    original = table.read_text()
    table.write_text("edited")
    assert re.search(r"tiny/table1\.tex.*confirm=yes", project.run("snakemake"))
    assert (project.root / "results/tiny-local/table1.tex").read_text() == original
    for config in [], ["--config", "globalize={sigma: 2}"]:  # a cached and a new report
        output = project.run("snakemake", "results/tiny/table1.tex", *config, fails=True)
        assert "confirm=yes" in output
    assert table.read_text() == "edited"
    project.run("snakemake", "--config", "confirm=yes")
    assert table.read_text() == original


@pytest.mark.reruns
def test_studies_join_the_report(project):
    project.set_param("presets.tiny.grid.networks", ["pixel"])
    project.set_param("studies.seeds", [1])
    project.set_param("studies.neighbours", [28])
    (published := project.data / "BSDS500/ucm2/test").mkdir(parents=True)
    for name, (boundaries, *_) in load_truth(
        project.data / "BSDS500/data/groundTruth/test"
    ).items():
        ucm2 = np.pad(np.kron(boundaries, [[0, 0], [0, 0.5]]), (1, 0))
        savemat(published / f"{name}.mat", {"ucm2": ucm2})
    project.set_param(
        "studies.ablations", {"wide <b>": {"models": ["pixel"], "globalize": {"sigma": 2}}}
    )
    project.run("snakemake", "studies", "--config", "confirm=yes")
    results = project.root / "results/tiny"
    measured = pd.read_csv(results / "table1.csv").query("source == 'measured'").model
    assert {"pixel (untrained)", "Canny (re-implementation)"} < set(measured)
    proximity_precision = pd.read_csv(results / "table1-proximity.csv", index_col="model").precision
    assert (
        proximity_precision["gPb-owt-ucm (published maps)"] == 1
        and "Canny (re-implementation)" in proximity_precision
    )
    text = (results / "studies.md").read_text()
    assert all(part in text for part in ("seed 1", "28 neighbours", "sigma 2", "against gPb"))
    headers = map(
        read_header, project.get_job_directory().glob("train/pixel.*/weights.safetensors")
    )
    assert sorted(header["model"]["neighbours"] for header in headers) == [4, 4, 28]
    assert "wide &lt;b&gt;" in (results / "index.html").read_text()
    assert not project.plan_jobs()
    project.replace_text("params.yaml", "wide <b>", "a new label")
    assert list_rules(project.plan_jobs("studies")) == {"collect", "report"}


@pytest.mark.reruns
def test_the_literal_and_multiscale_studies_add_rows_that_their_weights_reproduce(project):
    project.set_param("studies.multiscale.models", ["pixel"])
    project.set_param("studies.multiscale.scales", [0.5, 1])
    project.run("snakemake", "multiscale")
    jobs = project.run_jobs("snakemake", "literal")
    assert count_by_rule(jobs)["train"] == 2
    results, data = project.root / "results/tiny", project.data / "BSDS500/data"
    published = json.loads((results / "metrics.json").read_text())
    for label, path in (
        ("linear (literal)", "literal/weights/linear"),
        ("pixel (multi-scale)", "multiscale/pixel"),
    ):
        detector = load_detector(results / f"source/{path}.safetensors")
        maps = {path.stem: detector.contours(path) for path in (data / "images/test").iterdir()}
        scores = score_maps(maps, load_truth(data / "groundTruth/test"))
        assert scores.ap == pytest.approx(published[label]["ap"], abs=1e-5)
        assert f"| {label} | measured |" in (results / "table1.md").read_text()
    header = read_header(results / "source/literal/weights/linear.safetensors")
    assert [header["model"]["architecture"][key] for key in ("stride", "window")] == [1, None]
    panels = re.findall(r"^\| ([A-F]′?) \|", (results / "studies.md").read_text(), re.MULTILINE)
    assert panels == ["A", "B", "C", "B′", "C′"]
    # The literal grid shares the study's jobs.
    planned_jobs = project.plan_jobs("--config", "literal=true")
    assert [job[:11] for job in planned_jobs if job.startswith("train/")] == ["train/pixel"]


@pytest.mark.reruns
def test_a_second_run_gives_the_same_bits(project):
    expected_results = project.read_results()
    project.remove_all_but_the_pixel_model()
    # These are ordinary processes, so each has its own hash seed and imports its own libraries.
    project.run("snakemake", fork=False)
    changed_names = {
        path.name
        for path, content in project.read_results().items()
        if content != expected_results[path]
    }
    assert changed_names == {
        "provenance.json",
        "table1.md",
        "table1.tex",
        "index.html",
    }  # the commit
