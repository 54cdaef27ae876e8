from predseg.detectors.fast.detector import FastDetector
from predseg.model.backbones.dino import DinoBackbone
from predseg.ownership.figure_ground import list_labelled_images, select_threshold, split_train_val
from predseg.ownership.natural_images.best import (
    CELLS_PER_PATCH_SIDE,
    BestTcNet,
    compute_window_loss,
)
from predseg.ownership.natural_images.heads import OwnershipHeads
from predseg.ownership.natural_images.samples import CATEGORIES, FAST_GRANULARITY, SAMPLE_CHANNELS
from predseg.training.distillation import train_student
from predseg.training.loop import write_losses
from predseg.training.params import MuonParams
from workflow.lib.script import run_job


def create_heads(channel_count: int) -> OwnershipHeads:
    """Create heads for samples whose channels are a patch's features, followed by its cells."""
    return OwnershipHeads(channel_count - SAMPLE_CHANNELS * CELLS_PER_PATCH_SIDE**2)


with run_job(snakemake) as job:
    params = MuonParams(**job.settings.best["train"])
    heads, losses = train_student(
        create_heads, compute_window_loss, params, job.input.samples, job.configure_training()
    )
    model = BestTcNet(
        heads.to(job.device),
        FastDetector.load(job.input.fast, job.device, FAST_GRANULARITY),
        job.settings.best["looks"],
        DinoBackbone(job.input.backbone, 1, job.device),
        categories=CATEGORIES,
    )
    labelled_images = list_labelled_images(job.input.labels, job.input.images)
    _, val_images = split_train_val(labelled_images, job.settings.val_count)
    metadata = {"backbone": job.settings.backbone, "best": job.settings.best, "device": job.device}
    select_threshold(model, val_images).save(job.output.weights, metadata)
    write_losses(job.output.losses, losses)
