from predseg.detectors.calibration import ODDS_CALIBRATION
from predseg.io.files import write_json
from predseg.model.networks.unet import UNet
from predseg.training.distillation import distil_student
from predseg.training.loop import write_losses
from predseg.training.params import UNetParams
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = UNetParams(**job.settings.train)
    initial_network = None
    if job.input.initial_weights:
        initial_network, _ = UNet.load(job.input.initial_weights, job.settings.student)
    network, losses = distil_student(
        job.input.samples,
        params,
        job.configure_training(),
        job.settings.min_side_fraction,
        job.settings.copy_paste_count,
        initial_network,
    )
    metadata = {"train": job.settings.train, "device": job.device}
    network.save(job.output.weights, job.settings.student, metadata)
    write_json(job.output.calibration, ODDS_CALIBRATION._asdict())
    write_losses(job.output.losses, losses)
