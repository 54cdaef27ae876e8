"""Static metadata of each data set, which is available without reading its files."""

from typing import NamedTuple


class DatasetInfo(NamedTuple):
    categories: tuple[str, ...]
    upright: bool  # if true, augmentation flips scenes horizontally but does not rotate them
    subdirectories: dict[str, str]  # by input name, relative to the entry in `ownership.folders`


DATASETS = {
    "chairs": DatasetInfo(categories=(), upright=True, subdirectories={"chairs": ""}),
    "leaves": DatasetInfo(categories=(), upright=False, subdirectories={"leaves": ""}),
    "mixed": DatasetInfo(categories=("chair", "leaf", "sign"), upright=True, subdirectories={}),
    "synscapes": DatasetInfo(
        categories=("person", "vehicle", "traffic sign"),
        upright=True,
        subdirectories={name: f"img/{name}" for name in ("rgb", "class", "instance", "depth")},
    ),
    "faces": DatasetInfo(
        categories=("eyebrow", "eye", "lips", "nose"),
        upright=True,
        subdirectories={"images": "CelebA-HQ-img", "masks": "CelebAMask-HQ-mask-anno"},
    ),
}
