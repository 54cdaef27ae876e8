"""`predseg score --out`, whose directory may also contain the user's files."""

import io
import sys

import numpy as np
import pytest
from scipy.io import savemat

from predseg.cli.results import score
from predseg.data.params import ScenesParams
from predseg.data.synthetic.scenes import write_scenes
from predseg.errors import InputError
from predseg.scoring.ground_truth import read_segmentations

pytestmark = pytest.mark.filterwarnings("ignore::predseg.errors.PredsegWarning")


@pytest.fixture
def run_score(tmp_path):
    """Return a function that scores the named prediction directories: `a`, `b` or both."""
    write_scenes(tmp_path, ScenesParams(seed=1, height=48, width=64, train=1, val=1, test=1))
    ground_truth = tmp_path / "groundTruth/test"
    [labels] = read_segmentations(ground_truth / "0000.mat", (48, 64))
    for shift, name in enumerate(["a", "b"]):
        (tmp_path / name).mkdir()
        segmentations = np.empty(1, object)
        segmentations[0] = np.roll(labels, shift, 0)
        savemat(tmp_path / name / "0000.mat", {"segs": segmentations})

    def score_directories(names, output_directory, **options):
        score([tmp_path / name for name in names], ground_truth, output_directory, **options)

    return score_directories


@pytest.fixture
def output_directory(run_score, tmp_path):
    """Return the output of a comparison of `a` and `b` with `--regions`."""
    run_score(["a", "b"], tmp_path / "out", regions=True)
    return tmp_path / "out"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def test_different_inputs_need_overwrite_and_leave_no_stale_file(run_score, output_directory):
    expected = read_files(output_directory)
    run_score(["a", "b"], output_directory, regions=True, jobs=1)
    for names, options in (["a"], {}), (["a", "b"], {"tolerance": 0.1}):
        with pytest.raises(InputError, match=r"scores\.csv.*--overwrite"):
            run_score(names, output_directory, regions=True, **options)
    assert read_files(output_directory) == expected

    edited_path = output_directory / "b/eval_cover.txt"
    edited_path.write_text("edited")
    run_score(["a"], output_directory, overwrite=True)
    assert list(output_directory.glob("*/*")) == [edited_path]
    assert not (output_directory / "a").exists()
    run_score(["a", "b"], output_directory, overwrite=True)
    assert not list(output_directory.glob("eval_*"))


def test_edited_file_aborts_the_command_before_any_write(run_score, output_directory):
    (output_directory / "a/eval_bdry_thr.txt").write_text("edited")
    (output_directory / "scores.md").unlink()
    expected = read_files(output_directory)
    with pytest.raises(InputError, match=r"options: \S+a/eval_bdry_thr\.txt\. Move"):
        run_score(["a", "b"], output_directory, regions=True)
    assert read_files(output_directory) == expected


def test_files_are_written_even_if_stdout_is_a_closed_pipe(run_score, tmp_path, monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(sys, "stdout", ClosedPipe())
        run_score(["a"], tmp_path / "out")
    assert np.loadtxt(tmp_path / "out/eval_bdry.txt")[3] > 0.95


def test_curves_with_equal_file_names_are_named_without_absolute_paths(run_score, tmp_path):
    curve_paths = [tmp_path / name / "net_bdry_thr.txt" for name in ("a", "b")]
    for path in curve_paths:
        path.write_text("0.9 0.5 0.642857\n0.75 0.75 0.75\n")
    run_score(["a"], tmp_path / "out", curve_paths=curve_paths)
    assert "\nb/net_bdry_thr.txt (published)," in (tmp_path / "out/scores.csv").read_text()
    for path in (tmp_path / "out").iterdir():
        assert tmp_path.name.encode() not in path.read_bytes()


def test_unwritable_directory_is_rejected_before_scoring(run_score, tmp_path):
    (tmp_path / "a/0000.mat").write_text("scoring this would fail")
    with pytest.raises(InputError, match="Cannot write"):
        run_score(["a"], tmp_path / "a/0000.mat/out")
