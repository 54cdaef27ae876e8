"""Writing one split of a data set, with its ground truth, to a crop file."""

from pathlib import Path

import numpy as np

from predseg.data.crop_file import append_crops, create_crop_file
from predseg.ownership.datasets import procedural
from predseg.ownership.datasets.base import SplitRequest
from predseg.ownership.datasets.cutouts import create_chair_source, create_leaf_source
from predseg.ownership.datasets.faces import create_face_source
from predseg.ownership.datasets.synscapes import create_synscapes_source
from predseg.ownership.ground_truth import CROP_CHANNELS, compute_ground_truth, pack_crop
from predseg.runtime import thread_map, track_progress

_PROCEDURAL_GENERATORS = {
    "chairs": procedural.generate_chair_scene,
    "leaves": procedural.generate_leaf_scene,
    "mixed": procedural.generate_mixed_scene,
}
_CUSTOM_DATA_SOURCES = {
    "chairs": create_chair_source,
    "leaves": create_leaf_source,
    "synscapes": create_synscapes_source,
    "faces": create_face_source,
}


def write_split(path: Path, dataset: str, request: SplitRequest, threads: int = 1) -> None:
    """Write the scenes of `dataset` that `request` specifies to the crop file `path`.

    They are procedural if `request.directories` is empty.
    """
    if request.directories:
        source = _CUSTOM_DATA_SOURCES[dataset](request)
    else:
        source = request.create_seeded_source(_PROCEDURAL_GENERATORS[dataset])

    def create_crop(index: int) -> np.ndarray:
        scene = source.get_scene(index)
        return pack_crop(scene.image, compute_ground_truth(scene))

    with create_crop_file(path, (*request.shape, CROP_CHANNELS)) as crop_file:
        crops = thread_map(create_crop, range(source.scene_count), threads)
        for crop in track_progress(crops, "Scenes", source.scene_count):
            append_crops(crop_file, crop[None])
