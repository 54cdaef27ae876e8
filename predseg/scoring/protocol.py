"""The evaluation protocol: the options of the boundary benchmark."""

from dataclasses import dataclass
from typing import Literal, get_args

from predseg.errors import InputError

DEFAULT_THRESHOLD_COUNT = 99
DEFAULT_TOLERANCE = 0.0075  # a fraction of the image diagonal

_MAX_THRESHOLD_COUNT = 1000
_MAX_TOLERANCE = 0.1
_MAX_NMS_RADIUS = 16  # pixels

Matching = Literal["official", "proximity"]


@dataclass(frozen=True)
class Protocol:
    """The options of the boundary benchmark. The defaults are those of BSDS500.

    Parameters
    ----------
    thresholds : int
        The number of evenly spaced thresholds, from 1 to 1000.
    tolerance : float
        The maximum matching distance as a fraction of the image diagonal, from 0 to 0.1.
        NYUD uses 0.011.
    thinning : bool
        Whether each thresholded map is thinned before matching.
    nms : bool
        Whether non-maximum suppression is applied before thresholding.
    nms_blur : int
        The radius of the blur before suppression, from 0 to 16 pixels. RCF uses 0.
    nms_radius : int
        The suppression radius, from 1 to 16 pixels. RCF uses 2, and 4 on NYUD.
    thin_truth : bool
        Whether the annotations are thinned before matching. Published scores do not thin them.
    matching : {"official", "proximity"}
        "official" matches pixels one to one. "proximity" accepts every pixel within the
        tolerance, and ignores `thinning`.

    Raises
    ------
    InputError
        If a value is out of range, or `nms_blur` or `nms_radius` is set without `nms`.
    """

    thresholds: int = DEFAULT_THRESHOLD_COUNT
    tolerance: float = DEFAULT_TOLERANCE
    thinning: bool = True
    nms: bool = False
    nms_blur: int = 1
    nms_radius: int = 1
    thin_truth: bool = False
    matching: Matching = "official"

    def __post_init__(self) -> None:
        if not 1 <= self.thresholds <= _MAX_THRESHOLD_COUNT:
            raise InputError(
                f"thresholds must be in the range 1–{_MAX_THRESHOLD_COUNT}, not {self.thresholds}."
            )
        if not 0 <= self.tolerance <= _MAX_TOLERANCE:
            raise InputError(
                "tolerance is a fraction of the image diagonal and must be in the range "
                f"0–{_MAX_TOLERANCE}, not {self.tolerance}."
            )
        if self.matching not in get_args(Matching):
            raise InputError(f"matching must be official or proximity, not {self.matching}.")
        for name, radius, minimum in (
            ("nms_blur", self.nms_blur, 0),
            ("nms_radius", self.nms_radius, 1),
        ):
            if radius not in range(minimum, _MAX_NMS_RADIUS + 1):
                raise InputError(
                    f"{name} must be an integer in the range {minimum}–{_MAX_NMS_RADIUS}, "
                    f"not {radius}."
                )
        if not self.nms and (self.nms_blur, self.nms_radius) != (1, 1):
            raise InputError(
                f"--nms-blur ({self.nms_blur}) and --nms-radius ({self.nms_radius}) "
                "take effect only with --nms."
            )

    @property
    def thins_predictions(self) -> bool:
        """Whether thresholded maps are thinned, which proximity matching never does."""
        return self.thinning and self.matching == "official"


BSDS500 = Protocol()
PROXIMITY = Protocol(matching="proximity")
