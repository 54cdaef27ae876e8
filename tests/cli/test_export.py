"""`predseg export`, checked with ONNX Runtime and OpenCV."""

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from skimage import data

from predseg.api import load_detector
from tests.support import ROOT, run_predseg


def test_onnx_runtime_matches_the_detector(tmp_path):
    path = tmp_path / "fast.onnx"
    process = run_predseg("export", "--out", path)  # a subprocess shows the exporter's log output
    assert (process.returncode, process.stderr) == (0, "")
    assert str(ROOT).encode() not in path.read_bytes()

    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1  # idle threads would spin
    session = onnxruntime.InferenceSession(path, session_options)
    detector = load_detector()
    images = [Image.fromarray(load()) for load in (data.astronaut, data.coffee, data.rocket)]
    for batch_size, image_size in (
        (1, (481, 321)),
        (3, (77, 130)),
        (2, (16, 16)),
        (2, (480, 640)),
        (1, (1920, 1080)),
    ):
        pixels = np.stack([image.resize(image_size) for image in images[:batch_size]])
        batch = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
        [contours] = session.run(["contours"], {"images": batch.numpy()})
        np.testing.assert_allclose(contours, detector(batch), atol=1e-3)
        np.testing.assert_allclose(contours[0], detector.contours(pixels[0]), atol=1e-3)
        assert contours.max() > 0.3


def test_opencv_matches_the_detector_at_a_fixed_size(run_cli, tmp_path):
    path, image = tmp_path / "fast.onnx", data.coffee()[100:250, 150:350]
    run_cli("export", "--size=150x200", "--megapixels=0.012", "--granularity=0.5", "--out", path)
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    expected = load_detector(megapixels=0.012, granularity=0.5).contours(image)
    np.testing.assert_allclose(network.forward()[0], expected, atol=1e-3)
    assert expected.max() > 0.5


@pytest.mark.parametrize(
    ("size", "message"),
    [("480", "HEIGHTxWIDTH"), ("0x9", "area"), ("9000x9000", "16 megapixels"), ("8x90", "small")],
)
def test_export_rejects_an_invalid_size(size, message, run_cli, tmp_path):
    assert message in run_cli("export", "--size", size, "--out", tmp_path / "a.onnx", fails=True)


def test_export_rejects_other_models(run_cli, tmp_path):
    arguments = "export", "--model", "pixel", "--out", tmp_path / "pixel.onnx"
    assert "Only fast" in run_cli(*arguments, fails=True)


def test_export_rejects_an_existing_file_at_the_default_path(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fast.onnx").touch()
    assert "--overwrite" in run_cli("export", fails=True)
