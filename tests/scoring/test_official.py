"""Agreement with the output of the official MATLAB benchmark. These tests need PREDSEG_DATA."""

import numpy as np
import pytest

from predseg.report.score_output import write_eval_files
from predseg.scoring.benchmark import score_folder
from predseg.scoring.ground_truth import read_boundaries
from predseg.scoring.protocol import Protocol
from predseg.scoring.published import GPB, HUMANS, load_reference_curves, read_curve
from predseg.scoring.region_benchmark import score_regions
from predseg.scoring.statistics import score_annotators


@pytest.fixture
def ground_truth_directory(bsds):
    return bsds / "data/groundTruth/test"


def test_gpb_scores_match_the_official_files(bsds, ground_truth_directory, tmp_path):
    official_directory = bsds / "ucm2/test_eval"
    if not official_directory.exists():
        pytest.skip("this copy of BSDS500 has no ucm2/")
    scores = score_folder(bsds / "ucm2/test", ground_truth_directory)
    write_eval_files(tmp_path, scores, score_regions(bsds / "ucm2/test", ground_truth_directory))
    for name, columns, tolerance in [
        ("eval_bdry.txt", [3, 6, 7], 0.001),
        ("eval_bdry_thr.txt", [0, 1, 2, 3], 0.001),
        ("eval_bdry_img.txt", [0, 4], 0.002),
        ("eval_cover.txt", range(4), 0.0005),
        ("eval_cover_th.txt", range(2), 0.0005),
        ("eval_cover_img.txt", [0, 2, 3], 0.0005),
        ("eval_RI_VOI.txt", range(6), 0.0005),
        ("eval_RI_VOI_thr.txt", range(3), 0.0005),
    ]:
        actual = np.loadtxt(tmp_path / name, usecols=columns)
        expected = np.loadtxt(official_directory / name, usecols=columns)
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0, err_msg=name)
    np.testing.assert_allclose(load_reference_curves()[GPB].rows, scores.curve, atol=1e-5)


def test_human_reference_point_is_the_inter_annotator_agreement(ground_truth_directory):
    paths = sorted(ground_truth_directory.glob("*.mat"))
    point = score_annotators(map(read_boundaries, paths)).ods
    np.testing.assert_allclose(load_reference_curves()[HUMANS].rows[0], point, atol=1e-5)
    assert point.f == pytest.approx(0.80, abs=0.005)


@pytest.mark.filterwarnings("error")
def test_pidinet_scores_after_nms_match_the_published_ones(bsds, ground_truth_directory):
    pidinet_directory = bsds.with_name("pidinet")
    if not pidinet_directory.exists():
        pytest.skip("PREDSEG_DATA has no pidinet/")
    scores = score_folder(pidinet_directory / "test", ground_truth_directory, Protocol(nms=True))
    ods, ois, ap = np.loadtxt(pidinet_directory / "PiDiNet_bdry.txt")[[2, 5, 6]]
    assert [scores.ods.f, scores.ois[2], scores.ap] == pytest.approx([ods, ois, ap], abs=1e-4)
    curve = read_curve(pidinet_directory / "PiDiNet_bdry_thr.txt")
    assert [curve.best_point.f, curve.ap] == pytest.approx([ods, ap], abs=1e-4)
