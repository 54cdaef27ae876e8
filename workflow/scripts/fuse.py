from predseg.data.splits import MapPair, open_maps, write_map_pairs
from predseg.detectors.best.fusion import fuse_edge_maps
from predseg.detectors.params import FusionParams
from predseg.io.files import read_json
from predseg.ops.nms_torch import apply_soft_nms
from predseg.runtime import thread_map
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = FusionParams(**job.settings.fusion)
    spectral_scale = read_json(job.input.calibration)["scale"]
    spectral_maps, decoder_maps = open_maps(job.input.spectral), open_maps(job.input.decoder)
    fast_maps = open_maps(job.input.fast) if job.input.fast else None

    def fuse_maps(image_id: str) -> tuple[str, MapPair]:
        spectral = spectral_maps[image_id][()] / spectral_scale
        fast = fast_maps[image_id][()] if fast_maps else None
        strength = fuse_edge_maps(spectral, decoder_maps[image_id][()], params, fast)
        return image_id, (apply_soft_nms(strength), strength)

    # `fast` may have been applied to a subset of the images.
    map_pairs = thread_map(fuse_maps, fast_maps or spectral_maps, job.threads)
    write_map_pairs(job.output.contours, job.output.strength, map_pairs)
