from predseg.data.splits import open_maps, write_maps
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.globalization import globalize_all
from predseg.spectral.params import GlobalizeParams
from workflow.lib.script import run_job

with run_job(snakemake) as job, open_maps(job.input.connectivity) as file:
    params, image_ids = GlobalizeParams(**job.settings.globalize), list(file)
    connectivities = (Connectivity.read(file, image_id) for image_id in image_ids)
    contours = globalize_all(connectivities, params, job.device, job.threads)
    write_maps(job.output.contours, zip(image_ids, contours, strict=True))
