from functools import partial

from predseg.detectors.fast.detector import FastDetector
from predseg.model.backbones.mobilenet import MobileNet
from predseg.ownership.figure_ground import list_labelled_images, select_threshold, split_train_val
from predseg.ownership.natural_images.default import (
    DefaultNetwork,
    DefaultTcNet,
    PyramidDecoder,
    compute_default_loss,
)
from predseg.ownership.natural_images.samples import CATEGORIES, FAST_GRANULARITY
from predseg.training.distillation import train_student
from predseg.training.loop import write_losses
from predseg.training.params import MuonParams
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    params = MuonParams(**job.settings.default["train"])
    encoder = MobileNet.from_timm(job.input.encoder).to(job.device)
    decoder, losses = train_student(
        lambda _: PyramidDecoder(),
        partial(compute_default_loss, encoder),
        params,
        job.input.samples,
        job.configure_training(),
    )
    model = DefaultTcNet(
        DefaultNetwork(encoder, decoder).to(job.device),
        FastDetector.load(job.input.fast, job.device, FAST_GRANULARITY),
        job.settings.default["looks"],
        categories=CATEGORIES,
    )
    labelled_images = list_labelled_images(job.input.labels, job.input.images)
    _, val_images = split_train_val(labelled_images, job.settings.val_count)
    metadata = {"default": job.settings.default, "device": job.device}
    select_threshold(model, val_images).save(job.output.weights, metadata)
    write_losses(job.output.losses, losses)
