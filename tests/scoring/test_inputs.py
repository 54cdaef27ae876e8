"""File formats, file pairing, protocol options, and the handling of invalid inputs."""

import fcntl

import hdf5storage
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage, sparse
from scipy.io import savemat

from predseg.data.params import ScenesParams
from predseg.data.synthetic.scenes import write_scenes
from predseg.errors import InputError, PredsegWarning
from predseg.scoring.benchmark import score_folder, score_maps
from predseg.scoring.ground_truth import read_boundaries
from predseg.scoring.matlab import read_mat
from predseg.scoring.protocol import Protocol
from predseg.scoring.region_benchmark import score_regions

STEMS = "0000", "0001"
HEIGHT, WIDTH = 90, 130


@pytest.fixture(scope="module")
def ground_truth_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, ScenesParams(seed=0, height=HEIGHT, width=WIDTH, train=1, val=1, test=2))
    (root / "groundTruth/test/Thumbs.db").write_text("not an annotation")
    return root / "groundTruth/test"


@pytest.fixture(scope="module")
def annotations(ground_truth_directory):
    """For each of the two images, a list with one boundary map."""
    return [read_boundaries(ground_truth_directory / f"{stem}.mat") for stem in STEMS]


@pytest.fixture(scope="module")
def maps(annotations):
    """For each of the two images, its boundaries plus noise, as uint8."""
    noise_maps = np.random.default_rng(0).random((2, HEIGHT, WIDTH))
    return [
        np.uint8(255 * (0.5 * boundaries + 0.5 * noise**8))
        for [boundaries], noise in zip(annotations, noise_maps, strict=True)
    ]


def to_ucm2(strength):
    ucm2 = np.zeros([2 * length + 1 for length in strength.shape])
    ucm2[2::2, 2::2] = strength
    return ucm2


# Each writes a uint8 edge map `x` to `path`.
WRITERS = {
    "8-bit.png": lambda path, x: Image.fromarray(x).save(path),
    "16-bit.PNG": lambda path, x: Image.fromarray(x.astype(np.uint16) * 257).save(path),
    "16-bit.tif": lambda path, x: Image.fromarray(x.astype(np.uint16) * 257).save(path),
    "16-bit.pgm": lambda path, x: Image.fromarray(x.astype(np.uint16) * 257).save(path),
    "rgb.png": lambda path, x: Image.fromarray(x).convert("RGB").save(path),
    "rgba.png": lambda path, x: Image.fromarray(x).convert("RGBA").save(path),
    "palette.png": lambda path, x: Image.fromarray(x).convert("P").save(path),
    "rgb16.png": lambda path, x: imagecodecs.imwrite(path, np.dstack([x * np.uint16(257)] * 3)),
    "double.tif": lambda path, x: tifffile.imwrite(path, x / 255, compression="lzw"),
    "white-is-zero.tif": lambda path, x: tifffile.imwrite(path, ~x, photometric="miniswhite"),
    "sparse.mat": lambda path, x: savemat(path, {"E": sparse.csc_array(x / 255)}),
    "float.npy": lambda path, x: np.save(path, x[None] / 255),
    "matrix.mat": lambda path, x: savemat(path, {"E": x / 255}),
    "v73.mat": lambda path, x: hdf5storage.savemat(str(path), {"ucm2": to_ucm2(x / 255)}),
    "ucm2.mat": lambda path, x: savemat(path, {"ucm2": to_ucm2(x / 255)}),
}
for_each_mat_version = pytest.mark.parametrize(
    "write_mat", [savemat, hdf5storage.savemat], ids=["v5", "v7.3"]
)


@pytest.mark.parametrize("file_format", WRITERS)
def test_every_file_format_gives_the_same_counts(
    file_format, maps, annotations, ground_truth_directory, tmp_path
):
    for stem, edge_map in zip(STEMS, maps, strict=True):
        WRITERS[file_format](tmp_path / f"{stem}.{file_format.split('.')[1]}", edge_map)
    (tmp_path / "._0000.png").write_text("a hidden file")
    expected = score_maps([edge_map / 255 for edge_map in maps], annotations)
    assert expected.ods.f > 0.9
    actual = score_folder(tmp_path, ground_truth_directory)
    np.testing.assert_array_equal(actual.counts, expected.counts)


@for_each_mat_version
def test_segs_are_scored_as_thresholds_1_to_n(write_mat, ground_truth_directory, tmp_path):
    for stem in STEMS:
        labels = read_mat(ground_truth_directory / f"{stem}.mat")["groundTruth"]["Segmentation"]
        segs = np.empty(2, object)
        segs[:] = [np.ones_like(labels), labels]
        write_mat(str(tmp_path / f"{stem}.mat"), {"segs": segs})
    assert score_folder(tmp_path, ground_truth_directory).ods == (2, 1, 1, 1)
    metrics = score_regions(tmp_path, ground_truth_directory).get_summary_metrics()
    assert metrics == pytest.approx({"covering": 1, "pri": 1, "vi": 0}, abs=1e-9)


def test_segs_mixed_with_edge_maps_are_rejected(maps, ground_truth_directory, tmp_path):
    np.save(tmp_path / "0000.npy", maps[0])
    savemat(tmp_path / "0001.mat", {"segs": np.ones((HEIGHT, WIDTH))})
    with pytest.raises(InputError, match=r"image 1 has 99 thresholds .* image 2 has 1 "):
        score_folder(tmp_path, ground_truth_directory)


@pytest.mark.parametrize("white_level", [True, np.uint8(1), np.uint8(255)])
def test_ground_truth_may_be_binary_images(white_level, annotations, tmp_path):
    [boundaries] = annotations[0]
    Image.fromarray(boundaries * white_level).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_boundaries(tmp_path / "a.png"), [boundaries])
    (tmp_path / "maps").mkdir()
    savemat(tmp_path / "maps/a.mat", {"E": boundaries})
    assert score_folder(tmp_path / "maps", tmp_path).ods.f == 1


@pytest.mark.parametrize(
    ("transform", "message"), [(lambda x: x, "not binary"), (lambda x: x < 128, "mostly white")]
)
def test_invalid_ground_truth_is_rejected(transform, message, maps, tmp_path):
    Image.fromarray(transform(maps[0])).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=f"a.png is {message}"):
        read_boundaries(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore:These maps are thick")
@pytest.mark.parametrize("value", [0, 0.5, 1])
def test_constant_maps_score_near_zero(value, annotations):
    assert score_maps([np.full((HEIGHT, WIDTH), value)], annotations[:1]).ods.f < 0.1


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_lower_bit_depth_in_16_bit_files_is_detected(
    bit_depth, channel_count, maps, annotations, ground_truth_directory, tmp_path
):
    white_level = 2**bit_depth - 1
    stored_maps = [np.rint(edge_map / 255 * white_level).astype(np.uint16) for edge_map in maps]
    for stem, edge_map in zip(STEMS, stored_maps, strict=True):
        imagecodecs.imwrite(tmp_path / f"{stem}.png", np.dstack([edge_map] * channel_count))
    with pytest.warns(PredsegWarning, match=f"read as {bit_depth}-bit"):
        actual = score_folder(tmp_path, ground_truth_directory)
    expected = score_maps([edge_map / white_level for edge_map in stored_maps], annotations)
    np.testing.assert_array_equal(actual.counts, expected.counts)


def test_faint_maps_cause_a_warning_and_are_not_rescaled(maps, annotations):
    with pytest.warns(PredsegWarning, match="at most 6% of the range .*: Map 1"):
        scores = score_maps([maps[0], annotations[1][0].astype(np.uint8)], annotations)
    assert not scores.counts[1, :, 3].any()
    with pytest.warns(PredsegWarning, match="full range"):
        score_maps([edge_map * np.uint16(64) for edge_map in maps], annotations)


@pytest.mark.filterwarnings("error")
def test_integer_maps_of_zeros_and_ones_are_binary(annotations, ground_truth_directory, tmp_path):
    for stem, [boundaries] in zip(STEMS, annotations, strict=True):
        Image.fromarray(boundaries.astype(np.uint8)).save(tmp_path / f"{stem}.png")
    expected = score_maps([boundaries * 1.0 for [boundaries] in annotations], annotations)
    actual = score_folder(tmp_path, ground_truth_directory)
    np.testing.assert_array_equal(actual.counts, expected.counts)


def test_thick_ground_truth_causes_a_warning_and_filled_shapes_an_error():
    y, x = np.indices((120, 120)) - 60
    disc = np.hypot(y, x) < 40
    outline = disc ^ ndimage.binary_erosion(disc)
    thick_outline = ndimage.binary_dilation(outline)
    with pytest.warns(PredsegWarning, match="ground truth is thick"):
        assert score_maps([outline], [[thick_outline]]).ods.f < 0.6
    assert score_maps([outline], [[thick_outline]], Protocol(thin_truth=True)).ods.f > 0.97
    with pytest.raises(InputError, match="filled shapes"):
        score_maps([outline], [[disc]])


def test_ground_truth_may_have_noise_but_no_third_class(annotations, tmp_path):
    [boundaries] = annotations[0]
    noise = np.random.default_rng(0).random((HEIGHT, WIDTH)) < 0.03
    noisy_boundaries = np.uint8(np.where(boundaries, 255 - noise, noise))
    Image.fromarray(noisy_boundaries).save(tmp_path / "a.png")
    Image.fromarray(noisy_boundaries).save(tmp_path / "a.jpg", quality=95)
    for name in "a.png", "a.jpg":
        np.testing.assert_array_equal(read_boundaries(tmp_path / name), [boundaries])
    Image.fromarray(np.uint8(np.where(noise, 255, boundaries))).save(tmp_path / "void.png")
    with pytest.raises(InputError, match="not binary"):
        read_boundaries(tmp_path / "void.png")


@for_each_mat_version
def test_struct_array_of_annotators_is_read_without_a_file_lock(write_mat, annotations, tmp_path):
    expected = [boundaries for [boundaries] in annotations]
    structs = np.array([[(boundaries,) for boundaries in expected]], [("Boundaries", "O")])
    write_mat(str(tmp_path / "a.mat"), {"groundTruth": structs})
    with (tmp_path / "a.mat").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        actual = read_boundaries(tmp_path / "a.mat")
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("pattern", ["{}_fuse", "{}.jpg", "pred-{}"])
def test_names_with_affixes_are_paired_unless_ambiguous(
    pattern, maps, ground_truth_directory, tmp_path
):
    for stem, edge_map in zip(STEMS, maps, strict=True):
        np.save(tmp_path / f"{pattern.format(stem)}.npy", edge_map)
    with pytest.warns(PredsegWarning, match="Paired"):
        assert score_folder(tmp_path, ground_truth_directory).ods.f > 0.9
    for stem in STEMS:
        np.save(tmp_path / f"{stem}_side1.npy", maps[0])
    with pytest.raises(InputError, match=r"several files for 0000: .*0000_side1"):
        score_folder(tmp_path, ground_truth_directory)


def test_similar_and_unpaired_names_are_reported(maps, ground_truth_directory, tmp_path):
    np.save(tmp_path / "0000.npy", maps[0])
    np.save(tmp_path / "01.npy", maps[1])
    with pytest.raises(InputError, match="nearest to 0001 is 01"):
        score_folder(tmp_path, ground_truth_directory)
    np.save(tmp_path / "0001.npy", maps[1])
    with pytest.warns(PredsegWarning, match=r"Not scored.*: 01\.npy"):
        score_folder(tmp_path, ground_truth_directory)


def test_npy_header_with_a_huge_shape_is_rejected(ground_truth_directory, tmp_path):
    for stem in STEMS:
        with (tmp_path / f"{stem}.npy").open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
            np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=r"0000\.npy .* corrupt"):
        score_folder(tmp_path, ground_truth_directory)


@pytest.mark.parametrize(("radius", "expected_line_count"), [(1, 3), (2, 2), (4, 1)])
def test_nms_suppresses_weaker_lines_within_its_radius(radius, expected_line_count):
    strength, ramp = np.zeros((40, 60)), np.linspace(1, 0.9, 60)
    strength[[16, 20, 22]] = np.outer([0.7, 0.9, 0.8], ramp)
    protocol = Protocol(thresholds=1, nms=True, nms_blur=0, nms_radius=radius)
    predicted_count = score_maps([strength], [[strength > 0.8]], protocol).counts[0, 0, 3]
    line_length = 53  # NMS attenuates the image border
    assert round(predicted_count / line_length) == expected_line_count


def test_tolerance_and_thinning_take_effect():
    line = np.zeros((300, 400))
    line[100] = 1
    shifted_line, thick_line = np.roll(line, 5, 0), line + np.roll(line, 1, 0)
    assert score_maps([shifted_line], [[line]], Protocol(tolerance=0.0075)).ods.f == 0
    assert score_maps([shifted_line], [[line]], Protocol(tolerance=0.011)).ods.f == 1
    assert score_maps([thick_line], [[line]], Protocol(thinning=False)).ods.precision == 0.5


@pytest.mark.filterwarnings("error")
def test_proximity_accepts_thick_and_double_lines_but_not_distant_ones():
    line, prediction = np.zeros((2, 300, 400))
    line[100], prediction[[98, 99, 102, 200]] = 1, 1
    scores = score_maps([prediction], [[line]], Protocol(matching="proximity"))
    assert (scores.ods.recall, scores.ods.precision) == (1, 0.75)
    assert score_maps([prediction], [[line]]).ods.precision == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": 0}, "thresholds .* 1–1000, not 0"),
        ({"tolerance": 4}, "tolerance .* 0–0.1, not 4"),
        ({"matching": "near"}, "official or proximity, not near"),
        ({"nms": True, "nms_blur": 17}, "nms_blur .* 0–16, not 17"),
        ({"nms": True, "nms_radius": 0}, "nms_radius .* 1–16, not 0"),
        ({"nms_radius": 2}, "only with --nms"),
    ],
)
def test_invalid_protocol_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Protocol(**options)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x: 255 - x, "dark contours on white"),
        (lambda x: x.T, "transposed"),
        (lambda x: x[1:], "has size"),
        (lambda x: x.astype(float), "scale them to 0–1"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: np.stack([x, x]), "one numeric 2-D map"),
    ],
)
def test_invalid_map_is_rejected_with_its_file_name(
    transform, message, maps, ground_truth_directory, tmp_path
):
    np.save(tmp_path / "0000.npy", maps[0])
    np.save(tmp_path / "0001.npy", transform(maps[1]))
    with pytest.raises(InputError, match=f"0001.*{message}"):
        score_folder(tmp_path, ground_truth_directory)


@pytest.mark.parametrize(
    ("invalid_annotations", "message"),
    [
        ([], "same nonzero length, not 1 and 0"),
        ([[]], r"shape \(9, 9\), but the list is empty"),
        ([np.eye(9)], r"shape \(9, 9\), but the list has items of shape \(9,\)"),
    ],
)
def test_annotations_that_do_not_fit_the_maps_are_rejected(invalid_annotations, message):
    with pytest.raises(InputError, match=message):
        score_maps([np.eye(9)], invalid_annotations)


def test_missing_and_duplicate_predictions_are_rejected(maps, ground_truth_directory, tmp_path):
    np.save(tmp_path / "0000.npy", maps[0])
    with pytest.raises(InputError, match="1 of 2 images: 0001"):
        score_folder(tmp_path, ground_truth_directory)
    Image.fromarray(maps[0]).save(tmp_path / "0000.png")
    with pytest.raises(InputError, match="same image"):
        score_folder(tmp_path, ground_truth_directory)


@pytest.mark.parametrize("kept_fraction", [0, 0.05, 0.5, 0.95])
def test_truncated_annotation_is_rejected_with_its_file_name(
    kept_fraction, ground_truth_directory, tmp_path
):
    content = (ground_truth_directory / "0000.mat").read_bytes()
    (tmp_path / "truncated.mat").write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=r"truncated\.mat"):
        read_boundaries(tmp_path / "truncated.mat")
