"""The detector `best` and its weight file."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from predseg.detectors.base import ContourDetector, full_precision_inference
from predseg.detectors.best.colour_field import restore_colour_field
from predseg.detectors.best.decoder import compute_feature_gradients, predict_decoder_odds
from predseg.detectors.best.fusion import fuse_edge_maps
from predseg.detectors.best.spectral import compute_spectral_strength, validate_image_size
from predseg.detectors.bundled import DEFAULT_GRANULARITY, WORKING_MEGAPIXELS
from predseg.detectors.calibration import Calibration, quantise_to_16_bits
from predseg.detectors.fast.detector import FastDetector
from predseg.detectors.params import BestConfig
from predseg.io.images.conversion import ImageLike, load_rgb, view_as_batch
from predseg.io.migrations import migrate_best_notes
from predseg.io.weights import open_tensors, pop_state_dict, write_tensors
from predseg.model.backbones.dino import DinoBackbone, compute_principal_components
from predseg.model.backbones.hub import fetch_backbone
from predseg.model.field import SwitchedField
from predseg.model.networks.unet import UNet
from predseg.ops.nms_torch import apply_soft_nms
from predseg.ops.tracing import upsample_contours

KIND, FORMAT_VERSION = "best", 2
_STUDENT_NAMES = "decoder", "fast"
_MIN_ODDS = 1e-3  # the fusion can be 0, which has no logarithm


class BestWeights(NamedTuple):
    """The content of a weight file of `best`, which does not include the backbone.

    `metadata` has the sections of `BestConfig` and `calibration`. With a decoder, it also has
    `spectral_scale`.
    """

    field: SwitchedField
    metadata: dict[str, Any]
    decoder: UNet | None = None
    fast: UNet | None = None

    @property
    def config(self) -> BestConfig:
        section_names = self.metadata.keys() & BestConfig.model_fields.keys()
        return BestConfig(**{name: self.metadata[name] for name in section_names})

    def save(self, path: Path) -> None:
        header, tensors = {"notes": self.metadata}, self.field.state_dict()
        for name in _STUDENT_NAMES:
            if network := getattr(self, name):
                header[name] = network.config
                tensors |= network.state_dict(prefix=f"{name}.")
        write_tensors(path, KIND, FORMAT_VERSION, header, tensors)

    @classmethod
    def load(cls, path: Path) -> BestWeights:
        with open_tensors(path, KIND, FORMAT_VERSION) as (header, tensors):
            students = {
                name: UNet.from_state_dict(header[name], pop_state_dict(tensors, f"{name}."))
                for name in header.keys() & _STUDENT_NAMES
            }
            metadata = migrate_best_notes(header["notes"], header["version"])
            return cls(restore_colour_field(tensors), metadata, **students)


@dataclass(frozen=True)
class BestDetector(ContourDetector):
    """Spectral contours of colour and backbone features, fused with the decoder and `fast`.

    Without `backbone` or `decoder`, the output is the spectral contours alone. `spectral_scale` is
    the spectral edge strength that corresponds to odds of 1 in the fusion.
    """

    field: SwitchedField
    config: BestConfig
    backbone: DinoBackbone | None
    decoder: UNet | None
    fast: FastDetector | None
    spectral_scale: float
    calibration: Calibration
    megapixels: float = WORKING_MEGAPIXELS

    max_megapixels: ClassVar[float] = 0.5  # the cost of attention is quadratic in the area

    @classmethod
    def load(
        cls,
        path: Path,
        device: torch.device | str = "cpu",
        backbone_directory: Path | None = None,
        granularity: float = DEFAULT_GRANULARITY,
    ) -> BestDetector:
        """Load the weight file `path`, with the backbone and the U-Nets on `device`.

        Without `backbone_directory`, the backbone that the file names is downloaded if necessary.
        """
        weights = BestWeights.load(path)
        config, backbone, fast = weights.config, None, None
        if config.best.backbone:
            backbone_directory = backbone_directory or fetch_backbone(
                config.backbone.name, config.backbone.revision
            )
            backbone = DinoBackbone(backbone_directory, config.backbone.enlarge, device)
        if weights.fast:
            fast = FastDetector.create_without_resizing(weights.fast.to(device), granularity)
        return cls(
            field=weights.field,
            config=config,
            backbone=backbone,
            decoder=weights.decoder and weights.decoder.to(device),
            fast=fast,
            spectral_scale=weights.metadata.get("spectral_scale", 1),
            calibration=Calibration(**weights.metadata["calibration"]),
        )

    @full_precision_inference
    def contours(self, image: ImageLike) -> np.ndarray:
        """Return the [H, W] contour map of `image` in 0–1; see `ContourDetector.contours`."""
        rgb = load_rgb(image)
        strength = self.compute_strength(rgb)
        if self.fast and self.calibration.soft and strength.shape != rgb.shape[:2]:
            odds = torch.from_numpy(strength / self.calibration.scale).to(self.fast.device)
            log_odds = (odds[None, None] + _MIN_ODDS).log()
            refined = self.fast.module.refine(view_as_batch(rgb, self.fast.device), log_odds)
            return quantise_to_16_bits(refined[0].cpu().numpy())
        contours = self.calibration.apply(apply_soft_nms(strength))
        return quantise_to_16_bits(upsample_contours(contours, strength, rgb.shape[:2]))

    @full_precision_inference
    def compute_strength(self, image: np.ndarray) -> np.ndarray:
        """Return the [h, w] edge strength of `image` ([H, W, 3] uint8) at the working size."""
        image, params = self.downsample_to_working_size(image), self.config.best
        validate_image_size(image, params)
        if not self.backbone:
            return compute_spectral_strength(image, None, self.field, params)
        layers = self.backbone.extract_features(image)
        patch_features = compute_principal_components(layers, self.config.backbone.components)
        spectral_strength = compute_spectral_strength(image, patch_features, self.field, params)
        if not self.decoder:
            return spectral_strength
        spectral_odds = spectral_strength / self.spectral_scale
        decoder_odds = predict_decoder_odds(self.decoder, image, compute_feature_gradients(layers))
        if not self.fast:
            return fuse_edge_maps(spectral_odds, decoder_odds, self.config.mix)
        fast_odds = self._fusion_fast.compute_strength(image)
        strength = fuse_edge_maps(spectral_odds, decoder_odds, self.config.mix, fast_odds)
        # The fusion keeps only the boundaries of regions, so finer edges must come from `fast`.
        if fine_weight := float(np.interp(self.fast.granularity, [DEFAULT_GRANULARITY, 1], [0, 1])):
            fine_strength = self.fast.compute_strength(image) * self.calibration.scale
            return strength ** (1 - fine_weight) * fine_strength**fine_weight
        return strength

    @cached_property
    def _fusion_fast(self) -> FastDetector:
        """`fast` as it enters the fusion. It becomes coarser below the default granularity."""
        assert self.fast
        fraction = min(self.fast.granularity / DEFAULT_GRANULARITY, 1)
        return replace(self.fast, granularity=fraction * self.config.mix.fast_granularity)
