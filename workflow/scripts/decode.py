import numpy as np

from predseg.data.splits import list_split_images, open_maps, write_maps
from predseg.detectors.best.decoder import predict_decoder_odds
from predseg.io.images.decode import read_rgb
from predseg.model.networks.unet import UNet
from predseg.runtime import thread_map
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    decoder, _ = UNet.load(job.input.weights, "decoder")
    image_paths, gradients = list_split_images(job.input.images), open_maps(job.input.gradients)

    def predict_strength(image_id: str) -> tuple[str, np.ndarray]:
        image = read_rgb(image_paths[image_id])
        return image_id, predict_decoder_odds(decoder, image, gradients[image_id][()])

    write_maps(job.output.strength, thread_map(predict_strength, image_paths, job.threads))
