"""Writing PNG and JPEG files with a signature that excludes them from later input searches.

The writes are not atomic: commands write into a staging directory (`OutputSet.stage`).
"""

from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

SIGNATURE = b"Written by predseg"
_HEADER_BYTES = 128  # length of the file prefix that contains the signature


def has_output_signature(source: Path | bytes) -> bool:
    """Return whether `source`, a file or a file's content, was written by predseg."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            source = file.read(_HEADER_BYTES)
    return SIGNATURE in source[:_HEADER_BYTES]


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write `pixels` ([H, W] uint8 or uint16, or [H, W, 3] uint8) to `path`."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SIGNATURE.decode())
    Image.fromarray(pixels).save(path, "PNG", compress_level=1, pnginfo=metadata)


def write_jpeg(path: Path, image: Image.Image) -> None:
    """Write `image` to `path` without chroma subsampling, which would blur thin coloured lines."""
    image.save(path, "JPEG", quality=92, subsampling=0, comment=SIGNATURE)
