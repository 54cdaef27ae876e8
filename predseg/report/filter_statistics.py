"""Statistics of learned RGB filters. Every function takes an [N, 3, h, w] array."""

import numpy as np

_MIN_DC_RATIO = 0.5
_MIN_ANISOTROPY = 0.4  # the first derivative of a Gaussian has 0.5
_MIN_GABOR_ANISOTROPY = 0.6  # excludes a ramp or a step that fills the filter
_MAX_GABOR_RADIUS = 0.9  # as a fraction of the radius of a constant filter
_ORIENTATION_COUNT = 4  # horizontal, vertical and the diagonals
_FFT_OVERSAMPLING = 4
_EPSILON = 1e-30  # for a filter that is 0


def compute_flatness(filters: np.ndarray) -> np.ndarray:
    """Return the fraction of each filter's energy that is in its spatially constant component."""
    return (filters.mean((2, 3)) ** 2).sum(1) / (filters**2).mean((2, 3)).sum(1)


def compute_luminance_fraction(filters: np.ndarray) -> np.ndarray:
    """Return the fraction of the energy of each filter's mean RGB weights that is luminance.

    It is 1 for equal weights on red, green and blue, and 0 for weights that sum to zero.
    """
    channel_means = filters.mean((2, 3))
    return channel_means.mean(1) ** 2 / (channel_means**2).mean(1)


def compute_rms_radius(filters: np.ndarray) -> np.ndarray:
    """Return the root mean square distance of each filter's energy from its centroid, in taps."""
    energy = (filters.astype(float) ** 2).sum(1)
    weights = energy / energy.sum((1, 2), keepdims=True).clip(_EPSILON)
    variances = (
        (weights * taps**2).sum((1, 2)) - (weights * taps).sum((1, 2)) ** 2
        for taps in np.indices(filters.shape[2:])
    )
    return np.sqrt(np.clip(sum(variances), 0, None))


def count_filter_types(filters: np.ndarray) -> dict[str, int]:
    """Return the number of `averages`, `stripes` and `other` filters.

    An average has a constant sign within each channel. Stripes change sign along one direction.
    """
    is_average = _find_averages(filters)
    is_striped = ~is_average & (np.abs(_compute_orientation(filters)) > _MIN_ANISOTROPY)
    masks = {"averages": is_average, "stripes": is_striped, "other": ~is_average & ~is_striped}
    return {filter_type: int(mask.sum()) for filter_type, mask in masks.items()}


def find_gabor_filters(filters: np.ndarray) -> np.ndarray:
    """Return the [N] mask of the filters that are oriented and compact, as Gabor filters are."""
    max_radius = _MAX_GABOR_RADIUS * compute_rms_radius(np.ones((1, *filters.shape[1:])))
    is_oriented = np.abs(_compute_orientation(filters)) > _MIN_GABOR_ANISOTROPY
    return ~_find_averages(filters) & is_oriented & (compute_rms_radius(filters) < max_radius)


def count_orientations(filters: np.ndarray) -> int:
    """Return how many of the 4 multiples of 45° are the nearest to some filter's orientation."""
    turns = np.angle(_compute_orientation(filters)) / (2 * np.pi)
    return len(np.unique(np.rint(_ORIENTATION_COUNT * turns) % _ORIENTATION_COUNT))


def _find_averages(filters: np.ndarray) -> np.ndarray:
    dc_energy, max_dc_energy = (
        (weights.sum((2, 3)) ** 2).sum(1) for weights in (filters, np.abs(filters))
    )
    return dc_energy > _MIN_DC_RATIO * max_dc_energy


def _compute_orientation(filters: np.ndarray) -> np.ndarray:
    """Return the complex mean of exp(2iθ) over each filter's power spectrum, at the angles θ.

    Its magnitude is the anisotropy: 1 if the spectrum is on one line through the origin, and 0 if
    it is isotropic.
    """
    size = _FFT_OVERSAMPLING * max(filters.shape[2:])
    power = (np.abs(np.fft.fft2(filters, (size, size))) ** 2).sum(1)
    frequencies = np.fft.fftfreq(size)
    doubled_angles = np.exp(2j * np.arctan2(frequencies[:, None], frequencies))
    return (power * doubled_angles).sum((1, 2)) / power.sum((1, 2)).clip(_EPSILON)
