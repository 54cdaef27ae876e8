from predseg.detectors.best.colour_field import load_colour_field
from predseg.detectors.best.detector import BestWeights
from predseg.io.files import read_json
from predseg.model.networks.unet import UNet
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    field, metadata = load_colour_field(job.input.field)
    metadata |= job.settings.config | {"calibration": read_json(job.input.calibration)}
    decoder = fast = None
    if job.input.decoder:
        decoder, metadata["decoder"] = UNet.load(job.input.decoder, "decoder")
        fast, metadata["fast"] = UNet.load(job.input.fast, "fast")
        metadata["spectral_scale"] = read_json(job.input.spectral_calibration)["scale"]
    BestWeights(field, metadata, decoder, fast).save(job.output.weights)
