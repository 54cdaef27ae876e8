"""The URLs, sizes and checksums of the official dataset archives."""

from typing import NamedTuple


class Archive(NamedTuple):
    """A downloadable file, with the values that verify it."""

    url: str
    size: int  # bytes
    checksum: str | None = None  # "<algorithm>:<hex digest>"

    @property
    def name(self) -> str:
        """The file name at the end of `url`."""
        return self.url.rpartition("/")[2]


ARCHIVES = {
    "BSDS500": Archive(
        "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/BSR/BSR_bsds500.tgz",
        70_763_455,
        "sha256:97e49d31764f3912f0c4122707d53062ac9e783ba0f095e447a4d53c1a41af8e",
    ),
    "val2017": Archive(
        "http://images.cocodataset.org/zips/val2017.zip",
        815_585_330,
        "md5:442b8da7639aecaf257c1dceb8ba8c80",
    ),
    # No checksum is published for this archive, but each zip entry is verified by its CRC-32.
    "unlabeled2017": Archive(
        "http://images.cocodataset.org/zips/unlabeled2017.zip", 20_126_613_414
    ),
}
BSDS500_SPLIT_SIZES = {"train": 200, "val": 100, "test": 200}  # images
