from predseg.data.splits import list_split_images, map_images, write_maps
from predseg.detectors.base import load_model
from predseg.detectors.registry import import_detector_class
from predseg.model.weights import find_custom_code
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    detector = load_model(
        job.input.weights,
        import_detector_class,
        "a detector",
        job.device,
        backbone_directory=job.input.backbone,
        granularity=job.settings.granularity,
        **find_custom_code(job.input.weights, job.input.custom_code),
    )
    image_paths = list_split_images(job.input.images)
    write_maps(job.output.contours, map_images(detector.contours, image_paths, job.threads))
