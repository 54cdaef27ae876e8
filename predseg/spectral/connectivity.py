"""The log-odds of every switch in one image (the paper's section 2.2), and their HDF5 format."""

from dataclasses import dataclass

import h5py
import numpy as np

from predseg.errors import InputError
from predseg.model.neighbourhood import Offset
from predseg.ops.filters import PerAxis

# Pixels by which the margins of a network's cell grid may differ at opposite image borders.
_MAX_MARGIN_DIFFERENCE = 64


@dataclass(frozen=True)
class Connectivity:
    """The log-odds that neighbouring cells of one image's feature map are connected.

    Parameters
    ----------
    log_odds : ndarray of float32, shape (K, h, w)
        `log_odds[k, y, x]` is the log-odds that cell (y, x) is connected to the cell `offsets[k]`
        away. It is −inf where that cell is outside the map.
    offsets : tuple of K (int, int)
        The neighbour offsets (dy, dx), in cells. Of two opposite offsets, only one is listed.
    stride : float or (float, float)
        The distance between cells in pixels, as one value or as (y, x).
    origin : float or (float, float)
        The pixel coordinate of the first cell. Cell n is centred on `origin + n * stride`.
    image_shape : (int, int)
        The height and width of the image, in pixels.

    Raises
    ------
    InputError
        If the shapes are inconsistent, or the cells do not span `image_shape`.
    """

    log_odds: np.ndarray
    offsets: tuple[Offset, ...]
    stride: PerAxis
    origin: PerAxis
    image_shape: tuple[int, int]

    def __post_init__(self) -> None:
        shape = np.shape(self.log_odds)
        if len(shape) != 3 or shape[0] != len(self.offsets):
            raise InputError(
                f"log_odds must have shape [K, h, w] with K = len(offsets) = {len(self.offsets)}, "
                f"got {shape}."
            )
        if len(self.image_shape) != 2:
            raise InputError(f"image_shape must be (height, width), got {self.image_shape}.")
        stride = np.array(self.stride)
        extent = 2 * np.array(self.origin) + stride * (np.array(shape[1:]) - 1) + 1
        tolerance = 2 * stride + np.abs(self.origin) + _MAX_MARGIN_DIFFERENCE
        if (np.abs(extent - np.array(self.image_shape)) > tolerance).any():
            raise InputError(
                f"{shape[1]}x{shape[2]} cells with stride={self.stride} and origin={self.origin} "
                f"span {extent[0]:g}x{extent[1]:g} pixels, which differs from "
                f"image_shape={self.image_shape} by more than {tolerance.tolist()} pixels."
            )

    def write(self, group: h5py.Group, name: str) -> None:
        """Store `log_odds` as an HDF5 dataset, with the other fields as its attributes.

        Parameters
        ----------
        group : h5py.Group
            A writable HDF5 file or group.
        name : str
            The name of the new dataset.
        """
        dataset = group.create_dataset(name, data=self.log_odds)
        dataset.attrs.update({key: value for key, value in vars(self).items() if key != "log_odds"})

    @classmethod
    def read(cls, group: h5py.Group, name: str) -> Connectivity:
        """Load a dataset that `write` stored.

        Parameters
        ----------
        group : h5py.Group
            An HDF5 file or group.
        name : str
            The name of the dataset.

        Returns
        -------
        connectivity : Connectivity
            Its (K, h, w) `log_odds` are in memory, so the file may be closed.
        """
        attributes = group[name].attrs
        return cls(
            log_odds=group[name][()],
            offsets=tuple(map(tuple, attributes["offsets"].tolist())),
            stride=_parse_per_axis(attributes["stride"]),
            origin=_parse_per_axis(attributes["origin"]),
            image_shape=tuple(attributes["image_shape"].tolist()),
        )


def _parse_per_axis(attribute: np.ndarray) -> PerAxis:
    return tuple(attribute.tolist()) if attribute.ndim else attribute.item()
