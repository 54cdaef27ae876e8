from predseg.data.crop_file import read_image_counts
from predseg.errors import PredsegError
from predseg.io.weight_header import read_header
from predseg.model.params import ModelParams
from predseg.model.weights import save_weights
from predseg.training.loop import write_losses
from predseg.training.params import TrainParams
from predseg.training.self_supervised import train_model
from predseg.training.validation import validate_custom_model
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    if not job.input.crops:  # see `get_training_inputs`
        raise PredsegError("The crops were deleted. Run Snakemake again to regenerate them.")
    # A study's variant inherits the configuration of the selected model, but not its weights.
    base_fields = read_header(job.input.base_weights)["model"] if job.input.base_weights else {}
    model_config = ModelParams(**base_fields | job.settings.model)
    params = TrainParams(**job.settings.train)
    model_config.validate_patch_size(params.patch)
    code = model_config.select_custom_code(job.input.custom_code)
    if job.input.base_weights and code:  # planning did not know the selected configuration
        validate_custom_model(model_config, params, code)
    model, losses = train_model(
        model_config, params, job.input.crops, job.configure_training(), code
    )
    image_counts = read_image_counts(job.input.crops)
    metadata = {"train": job.settings.train, "photographs": image_counts, "device": job.device}
    save_weights(job.output.weights, model, metadata)
    write_losses(job.output.losses, losses)
