import numpy as np

from predseg.data.splits import MapPair, list_split_images, map_images, write_map_pairs
from predseg.detectors.best.decoder import compute_feature_gradients
from predseg.model.backbones.dino import DinoBackbone, compute_principal_components
from workflow.lib.script import run_job

with run_job(snakemake) as job:
    backbone = DinoBackbone(job.input.backbone, job.settings.backbone["enlarge"], job.device)

    def embed_image(image: np.ndarray) -> MapPair:
        features = backbone.extract_features(image)
        embedding = compute_principal_components(features, job.settings.backbone["components"])
        return embedding, compute_feature_gradients(features)

    map_pairs = map_images(embed_image, list_split_images(job.input.images), job.threads)
    write_map_pairs(job.output.embeddings, job.output.gradients, map_pairs)
