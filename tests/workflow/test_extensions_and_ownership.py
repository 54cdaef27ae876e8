"""The targets `extensions` and `ownership`."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from predseg.api import load_tcnet, score_folder
from predseg.ownership.figure_ground import list_labelled_images, score_figure_ground
from tests.ownership.figure_ground_labels import write_labels
from tests.workflow.project import list_rules


def assert_trained_with_workers(project, *rules):
    for rule in rules:
        logs = [project.read_log(job) for job in project.list_jobs(f"{rule}/")]
        assert logs and all("loader_workers: 2" in log for log in logs)


def assert_redraw_is_identical(project):
    expected_results = {
        k: v for k, v in project.read_results().items() if k.name != "benchmark_examples.png"
    }
    for path in (project.root / "results/tiny").glob("**/[!.]*.*"):
        if "source" not in path.parts:
            path.unlink()
    project.run("predseg", "redraw", "results/tiny")
    assert project.read_results() == expected_results


def test_the_default_run_needs_no_backbone_and_no_ownership(new_project):
    default, extensions = (
        list_rules(new_project.plan_jobs()),
        list_rules(new_project.plan_jobs("extensions")),
    )
    assert "backbone" in extensions and extensions & default == {"calibrate", "score", "report"}
    assert list_rules(new_project.plan_jobs("ownership")) & default == {"report"}


def test_the_figure_ground_set_runs_if_present_and_its_test_split_only_scores(new_project):
    assert "figure-ground is skipped" in new_project.run("snakemake", "-n", "ownership")
    new_project.add_figure_ground()
    previous_jobs = new_project.plan_jobs("ownership")
    write_labels(new_project.data / "figure-ground/test/0000.mat", np.tri(48, 64, dtype=bool))
    scoring_rules = {"ownership_test", "ownership_baselines", "collect_ownership", "report"}
    assert list_rules(new_project.plan_jobs("ownership") - previous_jobs) == scoring_rules


@pytest.mark.reruns
def test_the_natural_image_models_are_trained_scored_and_usable(
    new_project, tiny_backbone, random_encoder
):
    new_project.add_figure_ground()
    new_project.set_param("extensions.backbone.name", str(tiny_backbone))
    new_project.set_param("ownership.photographs.default.encoder.name", str(random_encoder[1]))
    new_project.set_param("ownership.skip", ["chairs", "mixed"])
    new_project.set_param("ownership.thresholds", 5)
    new_project.set_param("loader_workers", 2)
    new_project.run("snakemake", "ownership")
    assert_trained_with_workers(new_project, "ownership_best", "ownership_default")
    results = new_project.root / "results/tiny"
    table = pd.read_csv(results / "ownership.csv", index_col="dataset")
    assert table.source["figure-ground/OPNet"] == "quoted"
    assert table.side_accuracy["figure-ground/lower side owns"] < 0.55
    test = list_labelled_images(
        new_project.data / "figure-ground/test", new_project.data / "BSDS500/data/images/train"
    )
    for name in "best", "default":
        model = load_tcnet(results / f"ownership/source/weights/{name}.safetensors")
        accuracy = score_figure_ground(model.predict, test, np.array([0.5])).get_summary_metrics()[
            "side_accuracy"
        ]
        assert accuracy == pytest.approx(table.side_accuracy[f"figure-ground/{name}"], abs=0.01)
    assert_redraw_is_identical(new_project)


@pytest.mark.reruns
def test_extensions_join_table_1_and_rerun_only_what_changed(project, tiny_backbone, tmp_path):
    project.set_param("extensions.backbone.name", str(tiny_backbone))
    ablations = {"sharp": {"best": {"diffusion_steps": 0}}, "open": {"mix": {"closure": False}}}
    ablations["fused"] = {"best": {"diffusion_steps": 0}, "mix": {}}
    project.set_param("extensions.ablations", ablations)
    results, data = project.root / "results/tiny", project.data / "BSDS500/data"
    directories = {"images": str(data / "images/test"), "truth": str(data / "groundTruth/test")}
    project.set_param("benchmarks", {"copy": directories, "fine": directories | {"granularity": 1}})
    project.run("snakemake", "--until", "collect")
    project.set_param("loader_workers", 2)
    project.run("snakemake", "extensions")
    assert_trained_with_workers(project, "distil")
    assert list_rules(project.run_jobs("snakemake")) == {"report"}
    table = pd.read_csv(results / "table1.csv").set_index("model")
    assert {"best (extension)", "fast (extension)"} < set(table.index)
    table = table.query("source == 'measured'").rename(lambda name: name.partition(" ")[0])
    all_custom_scores = pd.read_csv(results / "benchmarks.csv", index_col=["benchmark", "model"])
    custom_scores, fine_scores = all_custom_scores.loc["copy"], all_custom_scores.loc["fine"]
    assert set(custom_scores.index[fine_scores.ap != custom_scores.ap]) == {"best", "fast"}
    assert custom_scores.ods.to_dict() == pytest.approx(
        table.ods.drop("best-no-backbone").to_dict()
    )
    val = pd.read_csv(results / "extensions/ablations.csv", index_col="model")
    for row, baseline in ("spectral contours, sharp", "spectral contours"), ("best, open", "best"):
        assert val.gain[row] == pytest.approx(val.ods[row] - val.ods[baseline], abs=2e-4)
        assert row in (results / "extensions/extensions.md").read_text()
    assert val.against["best, fused"] == "best" and val.ap["best, fused"] != val.ap["best"]
    assert val.region_threshold.between(0, 1, inclusive="neither").all()
    assert_redraw_is_identical(project)

    published = pd.read_csv(results / "extensions/scores.csv").set_index("model")
    for model in "best", "fast":
        weights, maps = results / f"extensions/source/weights/{model}.safetensors", tmp_path / model
        project.run("predseg", "contours", data / "images/test", "--out", maps, "--model", weights)
        scores = score_folder(maps, data / "groundTruth/test")
        assert scores.ods.f == pytest.approx(published.ods[model], abs=1e-4)

    assert not project.plan_jobs("extensions")
    expected_rules = {"fuse", "calibrate", "assemble", "contours", "score", "regions"}
    expected_rules |= {"collect_extensions", "report"}
    for key, value, added_rules in [
        ("extensions.mix.spectral_power", 0.7, set()),
        ("presets.tiny.extensions.fast.steps", 4, {"distil", "detect"}),
        ("presets.tiny.extensions.lessons.fast.collages", 3, {"teach"}),  # through the assistant
        ("extensions.teacher.spectral_power", 0.7, set()),
        ("extensions.best.quantile", 0.5, {"combine", "decode"}),
    ]:
        project.set_param(key, value)
        expected_rules |= added_rules
        assert list_rules(project.plan_jobs("extensions")) == expected_rules


@pytest.mark.reruns
def test_ownership_runs_through_dvc_and_keeps_custom_images_private(project):
    project.set_param("loader_workers", 2)
    project.run("dvc", "repro", "ownership/dvc.yaml")
    assert_trained_with_workers(project, "ownership_train")
    results = project.root / "results/tiny"
    table = pd.read_csv(results / "ownership.csv")
    assert list(table)[:6] == ["dataset", "ods", "ois", "ap", "ownership_accuracy", "oriented_ods"]
    procedural_names = ["chairs", "mixed", "mixed/chair", "mixed/leaf", "mixed/sign"]
    assert list(table[table.source == "procedural"].dataset) == procedural_names
    assert_redraw_is_identical(project)
    assert not project.plan_jobs("ownership")

    faces = project.data / "my faces"
    for subdirectory in "CelebA-HQ-img", "CelebAMask-HQ-mask-anno/0":
        (faces / subdirectory).mkdir(parents=True)
    for index in range(3):
        mask = Image.fromarray(np.pad(np.full((8, 20), 255, np.uint8), [(20, 20), (14, 14)]))
        mask.save(faces / f"CelebA-HQ-img/{index}.jpg")
        mask.save(faces / f"CelebAMask-HQ-mask-anno/0/0000{index}_l_eye.png")
    project.set_param("ownership.folders.faces", str(faces))
    project.set_param("ownership.skip", ["chairs", "mixed"])
    project.run("dvc", "repro", "ownership/dvc.yaml")
    assert "faces/nose" in (results / "ownership.csv").read_text()
    assert (results / "ownership/private-faces-results.png").exists()
    unignored_files = project.run(
        "git", "ls-files", "-co", "--exclude-standard", "results/tiny/ownership"
    )
    assert (
        "faces.safetensors" in unignored_files
        and ".png" not in unignored_files
        and ".npz" not in unignored_files
    )
    assert "ownership:" not in project.run("dvc", "status", "ownership/dvc.yaml")
    mask.rotate(90).save(faces / "CelebA-HQ-img/2.jpg")
    project.run("dvc", "repro", "data")
    assert "ownership/dvc.yaml:ownership:" in project.run("dvc", "status", "ownership/dvc.yaml")
    assert "ownership_score" in list_rules(project.plan_jobs("ownership"))
    assert not any(b"my faces" in content for content in project.read_results().values())
