"""The public Python interface. `predseg.scoring` has the scoring functions without torch."""

from predseg.detectors.base import ContourDetector
from predseg.detectors.paper.detector import Detector
from predseg.detectors.paper.features import contours_from_features
from predseg.detectors.registry import load_detector
from predseg.io.images.decode import read_rgb
from predseg.model.factor_loss import FactorLoss
from predseg.model.field import SwitchedField, normalise
from predseg.model.position_loss import PositionLoss
from predseg.model.weights import load_weights
from predseg.ops.labels import ucm_regions
from predseg.ownership.inference import load_tcnet
from predseg.scoring.benchmark import score_folder, score_maps
from predseg.scoring.ground_truth import load_truth
from predseg.scoring.protocol import Protocol
from predseg.scoring.region_benchmark import score_regions
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.extraction import extract_connectivity
from predseg.spectral.globalization import globalize
from predseg.spectral.params import GlobalizeParams

__all__ = [
    "Connectivity",
    "ContourDetector",
    "Detector",
    "FactorLoss",
    "GlobalizeParams",
    "PositionLoss",
    "Protocol",
    "SwitchedField",
    "contours_from_features",
    "extract_connectivity",
    "globalize",
    "load_detector",
    "load_tcnet",
    "load_truth",
    "load_weights",
    "normalise",
    "read_rgb",
    "score_folder",
    "score_maps",
    "score_regions",
    "ucm_regions",
]
