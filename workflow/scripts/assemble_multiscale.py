from dataclasses import replace

from predseg.data.splits import list_split_images
from predseg.detectors.paper.detector import Detector
from predseg.detectors.params import CalibrateParams
from predseg.io.images.decode import read_rgb
from predseg.io.weight_header import read_header
from predseg.model.weights import find_custom_code
from predseg.spectral.params import MultiscaleParams
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    path = job.input.weights
    detector = Detector.load(path, **find_custom_code(path, job.input.custom_code))
    detector = replace(detector, multiscale=MultiscaleParams(**job.settings.multiscale))
    image_paths = list_split_images(job.input.images, job.settings.max_image_count)
    images = map(read_rgb, image_paths.values())
    detector = detector.calibrate(images, CalibrateParams(**job.settings.calibrate))
    detector.save(job.output.weights, read_header(path)["notes"])
    print(detector.calibration)
