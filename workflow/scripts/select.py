import numpy as np

from predseg.io.files import read_json, write_json
from predseg.model.weights import find_custom_code, load_weights, save_weights
from predseg.scoring.metrics import read_counts
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    best_index = int(np.argmax([read_counts(path).ods.f for path in job.input.counts]))
    path = job.input.weights[best_index]
    model, metadata = load_weights(path, **find_custom_code(path, job.input.custom_code))
    calibration = read_json(job.input.calibrations[best_index])
    metadata |= {"calibration": calibration, "globalize": job.settings.globalize}
    save_weights(job.output.weights, model.copy_first_layers(job.settings.layer + 1), metadata)
    write_json(job.output.calibration, calibration)
    print(f"Selected {model.params.label}.")
