from predseg.data.splits import open_maps
from predseg.detectors.calibration import fit_calibration
from predseg.detectors.params import CalibrateParams
from predseg.io.files import write_json
from workflow.lib.script import run_job

with run_job(snakemake) as job, open_maps(job.input.contours) as contours:
    params = CalibrateParams(**job.settings.calibrate)
    calibration = fit_calibration((contours[image_id][()] for image_id in contours), params)
    write_json(job.output.calibration, calibration._asdict())
    print(calibration)
