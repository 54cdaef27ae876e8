"""docs/own-ideas.md, followed as a user would."""

import json
import shlex
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from predseg.api import load_detector, load_truth, score_maps
from predseg.data.synthetic.scenes import draw_scene
from predseg.ops.labels import find_label_boundaries
from predseg.report.redraw import redraw_reports
from tests.support import read_code_blocks
from tests.workflow.project import count_by_rule, list_rules

CODE, METHOD_CODE = read_code_blocks("own-ideas.md", "python")
PRESET_VALUES, METHOD_VALUES, BENCHMARKS = map(
    YAML(typ="safe").load, read_code_blocks("own-ideas.md", "yaml")
)


def add_custom_network(project):
    (project.root / "my_network.py").write_text(CODE)
    for name, value in PRESET_VALUES.items():
        project.set_param(f"presets.tiny.{name}", value)


def add_benchmark(project):
    """Add the page's benchmark, with an image above the working size and PNG ground truth."""
    project.env["DATA"] = str(project.data)
    biped = BENCHMARKS["benchmarks"]["BIPED"] | {"tolerance": 0.011}
    project.set_param("benchmarks", {"BIPED": biped})
    directories = [project.data / biped[key].removeprefix("$DATA/") for key in ("images", "truth")]
    for directory in directories:
        directory.mkdir(parents=True)
    for index, shape in enumerate([(360, 640), (90, 70)]):
        image, labels = draw_scene(np.random.default_rng(index), shape)
        Image.fromarray(image).save(directories[0] / f"RGB_{index}.jpg")
        Image.fromarray(find_label_boundaries(labels)).convert("RGB").save(
            directories[1] / f"RGB_{index}.png"
        )
    return directories


def list_trained_networks(jobs):
    return {job.split("/")[1].partition("-")[0] for job in jobs if job.startswith("train/")}


@pytest.mark.reruns
def test_the_example_gets_its_rows_and_only_its_own_edits_retrain_it(project):
    add_custom_network(project)
    project.set_param("presets.tiny.grid.neighbours", [48])
    images, ground_truth = add_benchmark(project)
    assert list_trained_networks(project.run_jobs("dvc", "repro")) == {"smooth"}
    results = project.root / "results/tiny-local"
    table = pd.read_csv(results / "table1.csv").query("source == 'measured'")
    rows = ["smooth", "predseg1-layer0 (pretrained)", "fast (pretrained)"]
    assert (
        table.model.tolist() == rows and "ods\\_difference" in (results / "studies.md").read_text()
    )
    with np.load(results / "source/filters.npz") as file:
        assert [filters.shape for filters in file.values()] == [(4, 3, 5, 5)]
    assert set(pd.read_csv(results / "curves.csv").model) == {"smooth"}
    assert "BIPED, 2 images, tolerance 0.011" in (results / "index.html").read_text()
    assert "smooth on BIPED" in project.run("dvc", "metrics", "show")
    assert str(project.data) not in (results / "provenance.json").read_text()

    network_option = "--network", "my_network.py:Smooth"
    model_option = "--model", results / "source/weights/smooth.safetensors"
    project.run("predseg", "contours", images, "--out", "maps", *model_option, *network_option)
    output = project.run("predseg", "score", "maps", ground_truth, "--tolerance", "0.011", "--json")
    scores = pd.read_csv(results / "benchmarks.csv", index_col="model")
    assert scores.index.tolist() == rows
    assert scores.ods["smooth"] == round(json.loads(output.splitlines()[-1])["ods"], 4)

    figure = (results / "fig3.png").read_bytes()
    project.run("predseg", "redraw", results, "--example", images, *network_option)
    assert (results / "fig3.png").read_bytes() != figure

    project.set_param("presets.tiny.grid.networks", ["smooth", "pixel"])
    project.set_param("presets.tiny.grid.neighbours", [4, 48])
    previous_jobs = project.plan_jobs()
    project.append_text("my_network.py", "# A comment.\nclass Unused(nn.Module):\n    size = 1")
    assert project.plan_jobs() == previous_jobs
    project.replace_text("my_network.py", "images.sqrt()", "images")
    assert list_trained_networks(project.plan_jobs() - previous_jobs) == {"smooth"}
    project.set_param("presets.tiny.grid", PRESET_VALUES["grid"] | {"neighbours": [48]})
    project.replace_text("my_network.py", "(images))", "(images.sqrt()))")
    project.set_param("benchmarks.BIPED.tolerance", 0.02)
    assert list_rules(project.plan_jobs()) == {"score", "collect", "report"}


def test_the_key_covers_what_the_network_imports_and_reads(new_project):
    add_custom_network(new_project)
    (new_project.root / "sizes.py").write_text("POOL = int(open('pool.txt').read())")
    (new_project.root / "pool.txt").write_text("3")
    new_project.replace_text("my_network.py", "AvgPool2d(3)", "AvgPool2d(POOL)")
    new_project.append_text(
        "my_network.py", "from sizes import POOL\nfrom predseg.model.networks.pixel import Pixel"
    )
    plans = [new_project.plan_jobs()]
    new_project.replace_text("pool.txt", "3", "2")
    plans.append(new_project.plan_jobs())
    new_project.append_text("sizes.py", "POOL += 2")
    plans.append(new_project.plan_jobs())
    new_project.append_text("predseg/model/networks/pixel.py", "EDITED = True")
    plans.append(new_project.plan_jobs())
    new_project.root = new_project.root.rename(new_project.root.with_name("moved"))
    assert new_project.plan_jobs() == plans[-1]
    assert all(
        list_trained_networks(after - before) == {"smooth"} for before, after in pairwise(plans)
    )


def test_an_invalid_input_gives_one_error_line_before_any_job(new_project):
    add_custom_network(new_project)
    _, ground_truth = add_benchmark(new_project)
    (ground_truth / "RGB_1.png").rename(ground_truth / "other.png")
    assert "The benchmark BIPED: " in new_project.run("snakemake", fails=True)
    new_project.replace_text("my_network.py", "sqrt()))", "sqrt())).flatten(2)")
    output = new_project.run("snakemake", fails=True)
    assert "The network smooth cannot be used" in output and "[B, C, h, w]" in output
    assert "Traceback" not in output and not new_project.list_jobs("*/")


def add_custom_method(project):
    (project.root / "my_method.py").write_text(METHOD_CODE)
    for name, value in METHOD_VALUES.items():
        project.set_param(f"presets.tiny.{name}", value)
    project.set_param("presets.tiny.grid.neighbours", [4])


def list_trained_labels(jobs):
    return {job[6:].rpartition(".")[0] for job in jobs if job.startswith("train/")}


@pytest.mark.reruns
def test_a_custom_factor_and_loss_are_reported_and_only_their_own_edits_retrain_them(project):
    add_custom_method(project)
    project.set_param("presets.tiny.grid.factors", ["student"])
    labels = ["linear-n4-a0.1-factor-student", "linear-n4-a0.1-infonce-student"]
    assert list_trained_labels(project.run_jobs("snakemake")) == set(labels)
    results = project.root / "results/tiny-local"
    assert pd.read_csv(results / "grid.csv").member.tolist() == labels
    studies = (results / "studies.md").read_text()
    for row in "infonce", "student", "Linear, infonce loss", "Linear, student factor":
        assert f"\n| {row} |" in studies

    weights, data = results / "source/weights/linear.safetensors", project.data / "BSDS500/data"
    detector = load_detector(weights, factor=f"{project.root}/my_method.py:StudentT")
    maps = {path.stem: detector.contours(path) for path in (data / "images/test").iterdir()}
    scores = score_maps(maps, load_truth(data / "groundTruth/test"))
    published = json.loads((results / "metrics.json").read_text())["linear"]
    assert scores.ap == pytest.approx(published["ap"], abs=1e-5)

    project.set_param("presets.tiny.grid.factors", ["gaussian", "student"])
    previous_jobs = project.plan_jobs()
    assert list_trained_labels(previous_jobs) == {"linear-n4-a0.1-infonce"}
    project.replace_text("my_method.py", "temperature=1.0", "temperature=0.5")
    infonce_labels = {"linear-n4-a0.1-infonce", labels[1]}
    assert list_trained_labels(project.plan_jobs() - previous_jobs) == infonce_labels
    project.replace_text("my_method.py", "temperature=0.5", "temperature=1.0")
    jobs = project.plan_jobs("--config", "factors={student: {args: {degrees: 5}}}")
    assert list_trained_labels(jobs - previous_jobs) == set(labels)


def test_a_sweep_trains_only_its_points_and_writes_a_table_and_a_plot(new_project):
    add_custom_method(new_project)
    new_project.set_param("presets.tiny.grid", METHOD_VALUES["grid"] | {"factors": ["gaussian"]})
    new_project.set_param(
        "studies.ablations", {"other": {"models": ["linear"], "train": {"seed": 5}}}
    )
    sweep = "models: [pixel], member: {factor: student, noise: 0}, factor_args: {degrees: [1, 1e2]}"
    config = (
        f"studies={{ablations: {{Tail weight: {{{sweep}, calibrate: {{soft: [true, false]}}}}}}}}"
    )
    jobs = new_project.run_jobs("snakemake", "ablations", "--config", config)
    assert count_by_rule(jobs)["train"] == 2 and "select" not in list_rules(jobs)
    assert list_trained_labels(jobs) == {"pixel-n20-a0-factor-student"}
    directory = new_project.root / "results/tiny/sweep-tail-weight"
    table = pd.read_csv(directory / "scores.csv")
    assert table["factor_args.degrees"].tolist() == [1, 1, 100, 100]
    assert table["calibrate.soft"].tolist() == [True, False] * 2 and table.ap.nunique() == 4
    plot = (directory / "scores.png").read_bytes()
    (directory / "scores.png").unlink()
    redraw_reports(directory.parent)
    assert (directory / "scores.png").read_bytes() == plot


def test_the_documented_sweep_plans_six_trainings(new_project):
    [command] = (block for block in read_code_blocks("own-ideas.md", "sh") if "sweeps" in block)
    _, _, *options = shlex.split(command)
    jobs = new_project.plan_jobs("results/tiny/sweep-noise/scores.png", *options)
    assert count_by_rule(jobs)["train"] == 6 and "select" not in list_rules(jobs)
    assert "There is no sweep" in new_project.run("snakemake", "sweeps", fails=True)
