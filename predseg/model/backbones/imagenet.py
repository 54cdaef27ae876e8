"""The input normalisation of every pretrained backbone: per-channel statistics of RGB in 0–1."""

IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225
