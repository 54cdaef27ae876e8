from predseg.data.splits import MapPair, list_split_images, open_maps, write_map_pairs
from predseg.detectors.best.colour_field import load_colour_field
from predseg.detectors.best.spectral import compute_spectral_strength
from predseg.detectors.params import BestParams
from predseg.io.images.decode import read_rgb
from predseg.ops.nms_torch import apply_soft_nms
from predseg.runtime import thread_map
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = BestParams(**job.settings.best)
    field, _ = load_colour_field(job.input.field)
    image_paths = list_split_images(job.input.images)
    embeddings = open_maps(job.input.embeddings) if job.input.embeddings else None

    def detect_contours(image_id: str) -> tuple[str, MapPair]:
        image = read_rgb(image_paths[image_id])
        embedding = embeddings[image_id][()] if embeddings else None
        strength = compute_spectral_strength(image, embedding, field, params)
        return image_id, (apply_soft_nms(strength), strength)

    map_pairs = thread_map(detect_contours, image_paths, job.threads)
    write_map_pairs(job.output.contours, job.output.strength, map_pairs)
