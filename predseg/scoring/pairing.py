"""Pairing predictions with ground-truth files by name."""

import difflib
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from predseg.errors import InputError, format_names, warn
from predseg.io.images.discovery import READABLE_SUFFIXES, list_files_by_stem

if TYPE_CHECKING:
    from predseg.scoring.predictions import Prediction

_PREDICTION_SUFFIXES = (*READABLE_SUFFIXES, ".mat", ".npy")
# The affixes that detectors add to an image's stem, as in `pred_a`, `a_fuse` and `a.jpg`.
_PREFIX_PATTERN = re.compile(r"|.*[-_ ]")
_SUFFIX_PATTERN = re.compile(
    "|".join(["", r"[-_ ].*", *map(re.escape, READABLE_SUFFIXES)]), re.IGNORECASE
)
# `score --out` may name either input directory, and its plot is not an input.
_PLOT_STEM = "precision_recall"


class PredictionLoader(NamedTuple):
    """A prediction that is read or computed on demand, and its ground-truth file."""

    name: str
    load: Callable[[], Prediction]
    ground_truth_path: Path


def find_ground_truth_files(directory: Path | str) -> dict[str, Path]:
    """Return the `.mat` files in `directory` by stem, or its images if it has none."""
    paths = list_files_by_stem(Path(directory), [".mat"]) or list_files_by_stem(Path(directory))
    paths.pop(_PLOT_STEM, None)
    if not paths:
        raise InputError(
            f"{directory} contains no annotations (.mat files or images). "
            "Specify the directory of one split, such as groundTruth/test."
        )
    return paths


def pair_files(
    prediction_directory: Path | str,
    ground_truth_directory: Path | str,
    suffixes: Collection[str] = _PREDICTION_SUFFIXES,
) -> list[tuple[Path, Path]]:
    """Return (prediction path, ground-truth path) for each annotated image, sorted by the latter.

    Only files that end in one of `suffixes` count as predictions.
    """
    prediction_paths = list_files_by_stem(Path(prediction_directory), suffixes)
    ground_truth_paths = find_ground_truth_files(ground_truth_directory)
    prediction_paths.pop(_PLOT_STEM, None)
    stems = _match_stems(prediction_paths.keys(), ground_truth_paths.keys(), prediction_directory)
    pairs = [
        (prediction_paths[stem], ground_truth_path)
        for stem, ground_truth_path in zip(stems, ground_truth_paths.values(), strict=True)
    ]
    if stems != list(ground_truth_paths):
        warn(f"Paired {pairs[0][0]} with {pairs[0][1]}, and the other files by the same pattern.")
    paired_stems = set(stems)
    if unpaired_names := [
        path.name
        for stem, path in prediction_paths.items()
        if not paired_stems & {stem, stem.rpartition(".")[0]}
    ]:
        warn(
            f"Not scored, because {ground_truth_directory} has no annotation for them: "
            f"{format_names(unpaired_names)}"
        )
    return pairs


def create_loaders(
    stems: Collection[str], predict: Callable[[str], Prediction], ground_truth_directory: Path
) -> list[PredictionLoader]:
    """Pair `predict(stem)` for the image `stems` with the files in `ground_truth_directory`.

    `stems` is either a subset of the ground-truth stems, or matches all of them up to affixes.
    """
    paths = find_ground_truth_files(ground_truth_directory)
    if set(stems) <= paths.keys():
        return [PredictionLoader(stem, partial(predict, stem), paths[stem]) for stem in stems]
    pairs = zip(_match_stems(set(stems), paths, "The run"), paths.values(), strict=True)
    return [PredictionLoader(stem, partial(predict, stem), path) for stem, path in pairs]


def _match_stems(
    prediction_stems: Collection[str], ground_truth_stems: Collection[str], source_name: object
) -> list[str]:
    """Return the prediction stem for each of `ground_truth_stems`.

    The stems must be equal, or exactly one prefix and suffix must account for all differences.
    `source_name` identifies the predictions in errors.
    """
    if all(stem in prediction_stems for stem in ground_truth_stems):
        return list(ground_truth_stems)
    first_stem, pairings = next(iter(ground_truth_stems)), []
    for prediction_stem in prediction_stems:
        if affixes := _find_affixes(prediction_stem, first_stem):
            prefix, suffix = affixes
            stems = [prefix + stem + suffix for stem in ground_truth_stems]
        elif affixes := _find_affixes(first_stem, prediction_stem):
            prefix, suffix = affixes
            stems = [stem.removeprefix(prefix).removesuffix(suffix) for stem in ground_truth_stems]
        else:
            continue
        if len(set(stems)) == len(stems) and all(stem in prediction_stems for stem in stems):
            pairings.append(stems)
    if len(pairings) == 1:
        return pairings[0]
    if pairings:
        raise InputError(
            f"{source_name} has several files for {first_stem}: "
            f"{format_names([stems[0] for stems in pairings])}. "
            "Put each set of predictions in a separate directory."
        )
    missing_stems = [stem for stem in ground_truth_stems if stem not in prediction_stems]
    message = (
        f"{source_name} is missing files for {len(missing_stems)} of {len(ground_truth_stems)} "
        f"images: {format_names(missing_stems)}."
    )
    if unpaired_stems := [stem for stem in prediction_stems if stem not in ground_truth_stems]:
        nearest = max(unpaired_stems, key=partial(_compute_similarity, missing_stems[0]))
        message += f" The names must match; the nearest to {missing_stems[0]} is {nearest}."
    raise InputError(message)


def _find_affixes(name: str, stem: str) -> tuple[str, str] | None:
    """Return the prefix and suffix around `stem` in `name`, if both are of an accepted form."""
    prefix, match, suffix = name.partition(stem)
    is_accepted = match and _PREFIX_PATTERN.fullmatch(prefix) and _SUFFIX_PATTERN.fullmatch(suffix)
    return (prefix, suffix) if is_accepted else None


def _compute_similarity(target: str, name: str) -> tuple[bool, float]:
    """Return a sort key: whether one string contains the other, then their similarity ratio."""
    name, target = name.casefold(), target.casefold()
    return name in target or target in name, difflib.SequenceMatcher(None, name, target).ratio()
