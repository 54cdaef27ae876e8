from dataclasses import replace
from functools import partial

from predseg.ownership.datasets.catalogue import DATASETS
from predseg.ownership.evaluation import score_scenes
from predseg.ownership.unet import UNetTcNet, compute_tcnet_loss, get_head_channels
from predseg.scoring.boundaries import make_thresholds
from predseg.training.loop import write_losses
from predseg.training.params import UNetParams
from predseg.training.supervised import train_unet
from workflow.lib.script import run_job

VAL_THRESHOLD_COUNT = 9

with run_job(snakemake) as job:
    dataset, params = DATASETS[job.settings.dataset], UNetParams(**job.settings.train)
    network, losses = train_unet(
        get_head_channels(len(dataset.categories)),
        partial(compute_tcnet_loss, upright=dataset.upright),
        params,
        job.input.train,
        job.configure_training(),
    )
    model = UNetTcNet(network.to(job.device), categories=list(dataset.categories))
    val_scores, *_ = score_scenes(model, job.input.val, make_thresholds(VAL_THRESHOLD_COUNT))
    print("On val:", val_scores.get_summary_metrics())
    metadata = {"dataset": job.settings.dataset, "train": job.settings.train, "device": job.device}
    replace(model, threshold=val_scores.contours.ods.threshold).save(job.output.weights, metadata)
    write_losses(job.output.losses, losses)
