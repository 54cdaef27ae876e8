"""Each command from its arguments to its output files, run in this process."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import loadmat
from typer.main import get_command

from predseg.cli.app import app
from predseg.detectors.registry import load_detector
from predseg.errors import PredsegWarning
from predseg.ops.labels import ucm_regions
from predseg.scoring.benchmark import score_folder, score_maps
from predseg.scoring.ground_truth import load_truth, read_boundaries
from tests.support import ROOT, read_code_blocks

pytestmark = pytest.mark.usefixtures("scenes")

TEST_ANNOTATIONS, VAL_ANNOTATIONS = Path("groundTruth/test"), Path("groundTruth/val")


def compute_ods(contours, annotation_path):
    return score_maps([contours], [read_boundaries(annotation_path)]).ods.f


def test_version_is_that_of_the_project(run_cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_cli("--version") == f"predseg {version}\n"


def test_every_help_text_is_a_sentence(run_cli):
    group = get_command(app)
    for command in group, *group.commands.values():
        for item in command, *command.params:
            assert re.fullmatch(r"[A-Z].+\w\.", item.help or "", re.DOTALL), item.name
    assert "...\n" not in run_cli("--help").partition("Commands:")[2]  # no summary is truncated


def test_contours_skips_a_corrupt_file_and_writes_maps_that_score_accepts(run_cli):
    Path("images/test/broken.jpg").write_text("not an image")
    assert "broken.jpg" in run_cli("contours", "images/test", "--out", "maps", fails=True)
    assert sorted(path.name for path in Path("maps").glob("*.png")) == ["0000.png", "0001.png"]
    assert Image.open("maps/0000.png").mode == "I;16"

    scores = json.loads(run_cli("score", "maps", TEST_ANNOTATIONS, "--json", "--out", "eval"))
    assert scores["ods"] > 0.8
    written = np.loadtxt("eval/eval_bdry.txt")[[3, 6, 7]]
    assert written == pytest.approx([scores["ods"], scores["ois"], scores["ap"]], abs=1e-5)


def test_8_bit_maps_survive_conversion_to_rgb_and_follow_the_granularity(run_cli):
    image_path, options = "images/test/0000.jpg", ("--out", "maps", "--bits", "8")
    run_cli("contours", image_path, *options, "--granularity", "0")
    expected = np.rint(255 * load_detector(granularity=0).contours(image_path))
    actual = np.asarray(Image.open("maps/0000.png").convert("RGB"))[..., 0]
    np.testing.assert_allclose(actual, expected, atol=1)
    assert "--overwrite" in run_cli("contours", image_path, *options, fails=True)


def test_segment_writes_regions_that_score_compares(run_cli):
    # The name has characters that are special in CSV, in Matplotlib's labels and in HTML.
    regions = Path("=a_$x^$<b>")
    run_cli("segment", "images/test", "--out", regions, "--overlay")
    ucm2 = loadmat(regions / "0000.mat")["ucm2"]
    assert ucm2.shape == (643, 963)
    assert Image.open(regions / "0000.overlay.jpg").size == (481, 321)
    np.testing.assert_array_equal(Image.open(regions / "0000.labels.png"), ucm_regions(ucm2, 0.5))

    shutil.copytree(regions, "copy")
    options = "--regions", "--json", "--out", "eval"
    scores = json.loads(run_cli("score", regions, "copy", TEST_ANNOTATIONS, *options))
    assert scores[regions.name].items() < scores["copy"].items()
    assert scores["copy"]["covering"] > 0.8
    assert Path("eval/copy/eval_cover.txt").exists() and Path("eval/precision_recall.pdf").exists()
    assert "\n'=a_" in Path("eval/scores.csv").read_text()
    assert "&lt;b&gt;" in Path("eval/scores.html").read_text()


def test_inspect_writes_four_figures_that_are_no_inputs_of_a_later_command(run_cli):
    run_cli("inspect", "images/val", "--out", "images/val", "--megapixels", 0.01)
    for name in "filters", "field", "switches", "eigenvectors":
        assert np.asarray(Image.open(f"images/val/0000.{name}.png")).std() > 20
    with pytest.warns(PredsegWarning, match="0000.field.png"):
        assert "1 of 1" in run_cli("contours", "images/val", "--out", "maps")


def test_inspect_rejects_a_model_without_a_field(run_cli):
    error = run_cli("inspect", "images/val", "--out", "figures", "--model", "fast", fails=True)
    assert "only the paper's models" in error and not Path("figures").exists()


def test_ownership_writes_an_overlay_and_the_coding(run_cli):
    assert "2 of 2" in run_cli("ownership", "images/test", "--out", "ownership")
    assert Image.open("ownership/0000.ownership.jpg").size == (962, 642)
    contours = np.asarray(Image.open("ownership/0000.ownership.png")).sum(2) / 255
    assert compute_ods(contours, TEST_ANNOTATIONS / "0000.mat") > 0.8


def test_model_trained_on_a_directory_detects_contours(run_cli):
    arguments = "train", "images", "--out", "custom.safetensors", "--neighbours", 12
    arguments += "--steps", 5, "--patch", 81, "--megapixels", 0.02
    assert "4 images used" in run_cli(*arguments)
    assert "--overwrite" in run_cli(*arguments, "--seed", 1, fails=True)
    contours = load_detector("custom.safetensors").contours("images/test/0000.jpg")
    assert compute_ods(contours, TEST_ANNOTATIONS / "0000.mat") > 0.7


def test_custom_network_is_trained_and_requires_its_code_for_inference(run_cli):
    code, _ = read_code_blocks("own-ideas.md", "python")
    Path("custom.py").write_text(code)
    network = "--network", "custom.py:Smooth"
    options = "--neighbours", 28, "--loss", "position", "--steps", 5, "--patch", 48
    run_cli("train", "images/train", *network, *options, "--megapixels", 0.02)
    arguments = "contours", "images/val", "--out", "maps", "--model", "model.safetensors"
    assert "--network FILE.py:Smooth" in run_cli(*arguments, fails=True)
    run_cli(*arguments, *network, "--device", "cpu")
    assert score_folder(Path("maps"), VAL_ANNOTATIONS).ods.f > 0.7


def test_custom_factor_and_loss_are_trained_and_inference_requires_only_the_factor(run_cli):
    _, code = read_code_blocks("own-ideas.md", "python")
    Path("method.py").write_text(code)
    factor = "--factor", "{path: 'method.py:StudentT', args: {degrees: 8}}"
    options = "--model", "pixel", "--loss", "method.py:InfoNCE", "--steps", 5, "--patch", 24
    run_cli("train", "images/train", *factor, *options, "--megapixels", 0.02)
    arguments = "contours", "images/val", "--out", "maps", "--model", "model.safetensors"
    assert "--factor FILE.py:StudentT" in run_cli(*arguments, fails=True)
    run_cli(*arguments, "--factor", "method.py:StudentT")
    assert score_folder(Path("maps"), VAL_ANNOTATIONS).ods.f > 0.7
    assert load_detector("model.safetensors", factor="method.py:StudentT").field.degrees == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--loss", "hinge"], "--loss must be factor, position or FILE.py:CLASS"),
        (["--factor", "{file: a.py}"], "must have the form {path: "),
        (["--model", "pixel", "--network", "a.py:B"], "mutually exclusive"),
        (["--layer", 1], "--layer 1 requires --network"),
        (["--model", "fast"], "--model must be one of pixel, "),
    ],
)
def test_train_rejects_invalid_model_options(options, message, run_cli):
    assert message in run_cli("train", "images", *options, fails=True)


def test_score_reports_differences_published_curves_and_per_image_results(run_cli):
    annotations = load_truth(TEST_ANNOTATIONS)
    for directory, row_count in (Path("whole"), 321), (Path("half"), 160):
        directory.mkdir()
        for name, (annotation, *_) in annotations.items():
            np.save(directory / name, annotation * (np.arange(321) < row_count)[:, None] / 2)
    Path("Other_bdry_thr.txt").write_text("0.9 0.5 0.642857\n0.75 0.75 0.75\n0.4 0.9 0.553846")
    arguments = "score", "whole", "half", TEST_ANNOTATIONS, "--curve", "Other_bdry_thr.txt"

    scores = json.loads(run_cli(*arguments, "--json", "--out", "eval"))
    half = scores["half"]
    assert half["ods_difference_low"] <= half["ods_difference"] <= half["ods_difference_high"] < 0
    assert half["ods_low"] < half["ods_high"]
    assert scores["Other (published)"]["ods"] == 0.75
    assert "Other (published),0.7500,," in Path("eval/scores.csv").read_text()
    lines = Path("eval/scores_per_image.csv").read_text().splitlines()
    assert [line[:9] for line in lines[3:]] == ["half,0000", "half,0001"]

    proximity_scores = json.loads(run_cli(*arguments, "--json", "--matching", "proximity"))
    assert proximity_scores["half"]["recall"] > half["recall"]
    assert "half - whole" in run_cli(*arguments)
    assert "BSDS500's 200" in run_cli(*arguments, "--references", fails=True)


@pytest.mark.filterwarnings("error::predseg.errors.PredsegWarning")
def test_score_warns_about_thick_maps_unless_nms_is_applied(run_cli):
    blurred = ndimage.gaussian_filter(read_boundaries(VAL_ANNOTATIONS / "0000.mat")[0] * 1.0, 2)
    np.save("0000.npy", blurred / blurred.max())
    arguments = "score", ".", VAL_ANNOTATIONS, "--thresholds", 9
    with pytest.warns(PredsegWarning, match="These maps are thick"):
        run_cli(*arguments)
    assert json.loads(run_cli(*arguments, "--nms", "--json"))["ods"] > 0.9


def test_redraw_with_custom_examples_changes_the_figure_but_not_the_source(run_cli):
    def read_source_files():
        return {path: path.read_bytes() for path in Path("results/source").rglob("*.*")}

    shutil.copytree(ROOT / "tests/released/c22b3bc/results/source", "results/source")
    expected = read_source_files()
    Path("examples").mkdir()
    Image.open("images/test/0000.jpg").reduce(3).save("examples/a.png")
    figures = set()
    for options in [], ["--example", "examples"]:
        run_cli("redraw", "results", *options)
        figures.add(Path("results/fig3.png").read_bytes())
    assert len(figures) == 2
    assert read_source_files() == expected


@pytest.mark.parametrize("page_name", ["python.md", "ownership.md", "scoring.md"])
def test_documentation_examples_run(page_name):
    examples = read_code_blocks(page_name, "python")
    assert examples
    for example in examples:
        exec(example, {})
