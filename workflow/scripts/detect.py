import numpy as np

from predseg.data.splits import MapPair, list_split_images, map_images, write_map_pairs
from predseg.detectors.calibration import quantise_to_16_bits
from predseg.detectors.fast.detector import KIND, FastDetector
from predseg.model.networks.unet import UNet
from predseg.ops.nms_torch import apply_soft_nms
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    network, _ = UNet.load(job.input.weights, KIND)
    detector = FastDetector.create_without_resizing(network, job.settings.granularity)

    def detect_contours(image: np.ndarray) -> MapPair:
        strength = detector.compute_strength(image)
        return quantise_to_16_bits(apply_soft_nms(strength) / (1 + strength)), strength

    image_paths = list_split_images(job.input.images, job.settings.max_image_count)
    map_pairs = map_images(detect_contours, image_paths, job.threads)
    write_map_pairs(job.output.contours, job.output.strength, map_pairs)
