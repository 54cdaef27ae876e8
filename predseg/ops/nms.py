"""Non-maximum suppression (NMS) of [H, W] edge strength maps, and estimators of edge normals.

A normal is an angle in radians, from the x axis towards the y axis. `nms_torch` has a continuous
variant for batches of tensors.
"""

import numpy as np
from scipy import ndimage

from predseg.jit import kernel

_BORDER_WIDTH = 5  # pixels over which the border attenuation falls to 0


@kernel()
def suppress_non_maxima(
    strength: np.ndarray, normal: np.ndarray, multiplier: float = 1.0, radius: int = 1
) -> np.ndarray:
    """Return a copy of `strength` that is 0 except at the local maxima along `normal`.

    A pixel is suppressed if its value times `multiplier` is less than the interpolated value at
    any distance of 1 to `radius` pixels, in either direction.
    """
    thinned = strength.copy()
    for y in range(strength.shape[0]):
        for x in range(strength.shape[1]):
            normal_y, normal_x = np.sin(normal[y, x]), np.cos(normal[y, x])
            for distance in range(1, radius + 1):
                dy, dx = distance * normal_y, distance * normal_x
                neighbour_max = max(
                    _sample_bilinear(strength, y + dy, x + dx),
                    _sample_bilinear(strength, y - dy, x - dx),
                )
                if strength[y, x] * multiplier < neighbour_max:
                    thinned[y, x] = 0
    return thinned


@kernel(inline="always")
def _sample_bilinear(image: np.ndarray, y: float, x: float) -> float:
    """Interpolate `image` at (`y`, `x`), with replicate padding."""
    max_y, max_x = image.shape[0] - 1, image.shape[1] - 1
    y, x = min(max(y, 0.0), max_y), min(max(x, 0.0), max_x)
    top, left = int(y), int(x)
    bottom, right = min(top + 1, max_y), min(left + 1, max_x)
    upper = image[top, left] + (x - left) * (image[top, right] - image[top, left])
    lower = image[bottom, left] + (x - left) * (image[bottom, right] - image[bottom, left])
    return upper + (y - top) * (lower - upper)


def compute_hessian_normals(strength: np.ndarray) -> np.ndarray:
    """Estimate the normals of `strength` from its second derivatives, as Dollár's toolbox does."""
    dy, dx = np.gradient(_apply_triangle_filter(strength, 4))
    dyy, dyx = np.gradient(dy)
    dxx = np.gradient(dx, axis=1)
    return np.arctan2(dyy * np.sign(-dyx), dxx + 1e-5) % np.pi


def compute_structure_tensor_normals(strength: np.ndarray, sigma: float = 1.5) -> np.ndarray:
    """Estimate the normals of `strength` from its structure tensor, smoothed over `sigma` pixels.

    Unlike the Hessian estimate, this is also valid on both sides of an edge's maximum.
    """
    dy, dx = np.gradient(strength)
    double_angle_sine, double_angle_cosine = (
        ndimage.gaussian_filter(component, sigma, truncate=2.5)
        for component in (2 * dy * dx, dx**2 - dy**2)
    )
    return np.arctan2(double_angle_sine, double_angle_cosine) / 2 % np.pi


def apply_benchmark_nms(strength: np.ndarray, blur_radius: int = 1, radius: int = 1) -> np.ndarray:
    """Apply the NMS that is customary before a neural edge detector is scored.

    It smooths `strength` with a triangle filter of `blur_radius`, suppresses the non-maxima within
    `radius` pixels, and attenuates the image border.
    """
    smoothed = _apply_triangle_filter(strength, blur_radius)
    thinned = suppress_non_maxima(smoothed, compute_hessian_normals(smoothed), 1.01, radius)
    return thinned * compute_border_attenuation(smoothed.shape)


def compute_border_attenuation(shape: tuple[int, ...], offset: int = 0) -> np.ndarray:
    """Return weights of `shape` that are 1 in the interior and fall linearly towards the border.

    They reach 0 at `offset` pixels beyond the outermost rows and columns.
    """
    distances = (np.minimum(np.arange(n), np.arange(n)[::-1]) + offset for n in shape)
    return np.outer(*((distance / _BORDER_WIDTH).clip(max=1) for distance in distances))


def _apply_triangle_filter(image: np.ndarray, radius: int) -> np.ndarray:
    weights = (radius + 1 - np.abs(np.arange(-radius, radius + 1))) / (radius + 1) ** 2
    return ndimage.convolve1d(ndimage.convolve1d(image, weights, axis=0), weights, axis=1)
