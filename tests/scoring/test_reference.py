"""The whole scorer, from files to metrics, against a plain implementation of the BSDS500 protocol.

The reference uses only NumPy, SciPy and scikit-image. Unlike `test_official.py`, it needs no data.
"""

import numpy as np
import pytest
from scipy import ndimage
from scipy.io import savemat
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage import draw, measure, morphology
from skimage.metrics import variation_of_information

from predseg.scoring import Protocol, score_folder, score_regions

# The images are long and narrow, so that the default tolerance is 2 to 3 pixels.
SHAPES = [(36, 420), (300, 40), (60, 330)]
ANNOTATOR_COUNTS = [3, 4, 1]
TIE_BREAK_COUNT = 10


def make_reference_thresholds(count):
    return np.linspace(1 / (count + 1), 1 - 1 / (count + 1), count).round(12)


def match_pixels(predicted, annotated, max_distance):
    """Return [TIE_BREAK_COUNT, predicted pixels] flags of the matches in optimal matchings.

    Each matching has the maximum number of pairs and then the minimum total distance, with ties
    broken at random.
    """
    distances = cdist(np.argwhere(predicted), np.argwhere(annotated))
    costs = np.where(distances <= max_distance, distances, 1e4)
    is_matched = np.zeros((TIE_BREAK_COUNT, len(distances)), bool)
    rng = np.random.default_rng(0)
    for flags in is_matched:
        tie_breaks = 1e-7 * rng.random((len(distances), 1)) * (distances <= max_distance)
        rows, columns = linear_sum_assignment(costs + tie_breaks)
        flags[rows] = distances[rows, columns] <= max_distance
    return is_matched


def count_boundary_pixels(mask, annotations):
    """Return the lower and the upper bound of the four counts of one thresholded map.

    They differ only in the matched predicted pixels, because optimal matchings are not unique.
    """
    predicted, max_distance = morphology.thin(mask), 0.0075 * np.hypot(*mask.shape)
    is_matched = np.array([match_pixels(predicted, a, max_distance) for a in annotations])
    recall_counts = [is_matched[:, 0].sum(), np.sum(annotations)]
    # With one annotator, every optimal matching has the same number of predicted pixels.
    matchings = is_matched if len(annotations) > 1 else is_matched[:, :1]
    return [
        [*recall_counts, flags.any(0).sum(), predicted.sum()]
        for flags in (matchings.all(1), matchings.any(1))
    ]


def compute_f(recall, precision):
    return 2 * recall * precision / (recall + precision) if recall + precision else 0


def compute_point(counts):
    """Return the recall, precision and F of one row of counts."""
    recall, precision = counts[0] / counts[1], counts[2] / max(counts[3], 1)
    return recall, precision, compute_f(recall, precision)


def find_best_point(thresholds, counts):
    """Return the threshold, recall, precision and F of the best interpolated point."""
    rows = np.column_stack([thresholds, [compute_point(row)[:2] for row in counts]])
    points = np.linspace(rows[:-1], rows[1:], 100, axis=1).reshape(-1, 3).tolist()
    return max(([*point, compute_f(*point[1:])] for point in points), key=lambda point: point[3])


def compute_average_precision(counts):
    precision_by_recall = {}
    for recall, precision, _ in map(compute_point, counts):
        precision_by_recall.setdefault(recall, precision)
    recalls, precisions = np.transpose(sorted(precision_by_recall.items()))
    return 0.01 * sum(np.interp(step / 100, recalls, precisions, 0, 0) for step in range(101))


def draw_ellipse(shape, centre, radii):
    mask = np.zeros(shape, bool)
    mask[draw.ellipse_perimeter(*centre, *radii, shape=shape)] = True
    return mask


def generate_boundary_sample(shape, annotator_count, rng):
    """Return an edge map with thick, displaced, missing and false contours, and its annotations."""
    centres = rng.integers(10, np.subtract(shape, 10), (5, 2))
    radii = rng.integers(5, 10, (5, 2))

    def draw_displaced(index):
        offsets = rng.integers(-2, 3, (2, 2))
        return draw_ellipse(shape, centres[index] + offsets[0], radii[index] + offsets[1])

    # The first ellipse is never predicted, and the last is never annotated.
    annotations = [
        np.any([draw_displaced(index) for index in rng.permutation(4)[:3]], axis=0)
        for _ in range(annotator_count)
    ]
    contours = sum(rng.uniform(0.4, 1) * draw_displaced(index) for index in range(1, 5))
    strength = 2.5 * ndimage.gaussian_filter(contours, 1) + rng.normal(0, 0.03, shape)
    # Multiples of 0.1 are equal to thresholds, and give few distinct masks.
    return strength.clip(0, 1).round(1), annotations


def write_ground_truth(path, field, annotations):
    cell = np.empty(len(annotations), object)
    cell[:] = [{field: annotation} for annotation in annotations]
    savemat(path, {"groundTruth": cell})


@pytest.fixture
def directories(tmp_path):
    """Empty directories for the predictions and the ground truth."""
    for name in "predictions", "ground_truth":
        (tmp_path / name).mkdir()
    return tmp_path / "predictions", tmp_path / "ground_truth"


@pytest.mark.filterwarnings("ignore:These maps are thick")
@pytest.mark.parametrize("options", [{}, {"thresholds": 2}], ids=["default", "coarse"])
def test_boundary_scores_match_the_reference(options, directories):
    prediction_directory, ground_truth_directory = directories
    thresholds = make_reference_thresholds(options.get("thresholds", 99))
    rng, bounds = np.random.default_rng(3), []
    for index, (shape, annotator_count) in enumerate(zip(SHAPES, ANNOTATOR_COUNTS, strict=True)):
        strength, annotations = generate_boundary_sample(shape, annotator_count, rng)
        np.save(prediction_directory / f"{index}.npy", strength)
        write_ground_truth(ground_truth_directory / f"{index}.mat", "Boundaries", annotations)
        bounds_by_area = {}  # the masks are nested, so equal areas mean equal masks
        for mask in (masks := [strength >= threshold for threshold in thresholds]):
            if mask.sum() not in bounds_by_area:
                bounds_by_area[mask.sum()] = count_boundary_pixels(mask, annotations)
        bounds.append([bounds_by_area[mask.sum()] for mask in masks])

    scores = score_folder(prediction_directory, ground_truth_directory, Protocol(**options))

    lower, upper = np.moveaxis(bounds, 2, 0)
    assert (upper - lower).sum() < 0.05 * lower[..., 2].sum()  # the bounds are tight
    counts = scores.counts.clip(lower, upper)
    np.testing.assert_array_equal(scores.counts, counts)
    np.testing.assert_allclose(scores.thresholds, thresholds)

    best_counts = [max(image, key=lambda row: compute_point(row)[2]) for image in counts]
    assert 0.3 < scores.ods.f < 0.9  # the data is not degenerate
    if options:  # with coarse thresholds, ODS is between two of them and needs interpolation
        assert scores.ods.threshold not in scores.thresholds
    assert scores.ods == pytest.approx(find_best_point(thresholds, counts.sum(0)))
    assert scores.ois == pytest.approx(compute_point(sum(best_counts)))
    assert scores.ap == pytest.approx(compute_average_precision(counts.sum(0)))
    for point, image_counts in zip(scores.per_image, counts, strict=True):
        assert point == pytest.approx(find_best_point(thresholds, image_counts))


def generate_voronoi_labels(shape, seeds):
    return 1 + cdist(np.argwhere(np.ones(shape)), seeds).argmin(1).reshape(shape)


def generate_region_sample(shape, annotator_count, rng):
    """Return a `ucm2` of superimposed partitions, and annotations that resemble them."""
    seeds = rng.random((8, 2)) * shape
    ucm2 = np.zeros(2 * np.array(shape) + 1)
    # Multiples of 1/8 are equal to thresholds.
    strengths = np.sort(rng.choice(np.arange(1, 9) / 8, 4, replace=False))
    for seed_count, strength in zip([8, 5, 3, 2], strengths, strict=True):
        labels = generate_voronoi_labels(shape, seeds[:seed_count])
        # Each point of the doubled grid lies between one, two or four pixels.
        doubled = np.pad(np.kron(labels, np.ones((2, 2))), 1, "edge")
        blocks = np.lib.stride_tricks.sliding_window_view(doubled, (2, 2))
        ucm2[np.ptp(blocks, axis=(2, 3)) > 0] = strength
    annotations = [
        generate_voronoi_labels(shape, (seeds + rng.normal(0, 1, (8, 2)))[: rng.integers(3, 8)])
        for _ in range(annotator_count)
    ]
    return ucm2, annotations


def compute_covered_areas(labels, annotations):
    """Return the area of every annotated region, times its best IoU with a region of `labels`."""
    predicted = [labels == label for label in np.unique(labels)]
    annotated = [image == label for image in annotations for label in np.unique(image)]
    return [a.sum() * max((a & p).sum() / (a | p).sum() for p in predicted) for a in annotated]


def compute_rand_index(labels, annotation):
    pairs = np.triu_indices(labels.size, 1)
    predicted, annotated = (np.equal.outer(x.ravel(), x.ravel()) for x in (labels, annotation))
    return (predicted == annotated)[pairs].mean()


def test_region_scores_match_the_reference(directories):
    prediction_directory, ground_truth_directory = directories
    rng, thresholds = np.random.default_rng(0), make_reference_thresholds(7)
    covered_areas, rand_indices, variations, annotated_area = [], [], [], 0
    for index, (shape, annotator_count) in enumerate([((12, 16), 3), ((20, 14), 2), ((15, 15), 1)]):
        ucm2, annotations = generate_region_sample(shape, annotator_count, rng)
        savemat(prediction_directory / f"{index}.mat", {"ucm2": ucm2})
        write_ground_truth(ground_truth_directory / f"{index}.mat", "Segmentation", annotations)
        segmentations = [measure.label(ucm2 <= t, connectivity=2)[1::2, 1::2] for t in thresholds]
        covered_areas.append([compute_covered_areas(s, annotations) for s in segmentations])
        rand_indices.append(
            [np.mean([compute_rand_index(s, a) for a in annotations]) for s in segmentations]
        )
        variations.append(
            [
                np.mean([variation_of_information(s, a).sum() for a in annotations])
                for s in segmentations
            ]
        )
        annotated_area += np.size(annotations)

    scores = score_regions(prediction_directory, ground_truth_directory, Protocol(thresholds=7))

    for metric, contributions, select in (
        ("covering", np.array([np.sum(a, axis=1) for a in covered_areas]) / annotated_area, max),
        ("pri", np.array(rand_indices) / len(rand_indices), max),
        ("vi", np.array(variations) / len(variations), min),
    ):
        curve = contributions.sum(0).tolist()
        ods, ois = select(curve), sum(map(select, contributions))
        assert ods != pytest.approx(ois)  # the images have different best thresholds
        assert scores.compute_contributions(metric) == pytest.approx(contributions)
        assert scores.find_optimum(metric) == pytest.approx(
            (thresholds[curve.index(ods)], ods, ois)
        )
    best_covered_area = sum(np.max(areas, axis=0).sum() for areas in covered_areas)
    assert scores.best_covering == pytest.approx(best_covered_area / annotated_area)
