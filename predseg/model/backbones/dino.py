"""Patch features from a pretrained DINOv2 vision transformer."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.errors import PredsegError
from predseg.model.backbones.hub import MISSING_EXTRA_MESSAGE
from predseg.model.backbones.imagenet import IMAGENET_MEAN, IMAGENET_STD
from predseg.model.devices import mixed_precision

_OUTPUT_LAYER_COUNT = 4  # evenly spaced, and ending with the last layer
_QUERY_CHUNK_SIZE = 256  # so that the attention scores of one chunk fit in the CPU cache


class DinoBackbone:
    """The DINOv2 model in `directory`, on `device`. It resizes images by `scale_factor`."""

    def __init__(
        self, directory: Path, scale_factor: float, device: torch.device | str = "cpu"
    ) -> None:
        try:
            from transformers import AttentionInterface, AutoModel, logging
        except ImportError as error:
            raise PredsegError(MISSING_EXTRA_MESSAGE) from error
        logging.disable_progress_bar()
        AttentionInterface.register("predseg", _compute_attention)
        network = AutoModel.from_pretrained(
            directory, use_safetensors=True, attn_implementation="predseg"
        )
        self.network, self.scale_factor = network.eval().to(device), scale_factor

    @torch.no_grad()
    def extract_features(self, image: np.ndarray) -> Tensor:
        """Return [layers, h, w, C] unit vectors for h×w patches that tile `image`.

        `image` is [H, W, 3] uint8. The result is on the backbone's device.
        """
        network, patch_size = self.network, self.network.config.patch_size
        row_count, column_count = (
            max(round(size * self.scale_factor / patch_size), 1) for size in image.shape[:2]
        )
        pixels = torch.from_numpy(((image / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32))
        batch = pixels.permute(2, 0, 1)[None].to(network.device)
        input_size = row_count * patch_size, column_count * patch_size
        batch = F.interpolate(batch, input_size, mode="bicubic")
        with mixed_precision(batch.device):
            hidden_states = [network.embeddings(batch)]
            for layer in network.encoder.layer:
                hidden_states.append(layer(hidden_states[-1]))
        depths = (
            (len(hidden_states) - 1) * index // _OUTPUT_LAYER_COUNT
            for index in range(1, _OUTPUT_LAYER_COUNT + 1)
        )
        # The patch tokens follow the class token and the register tokens.
        patch_count = row_count * column_count
        patch_tokens = torch.stack([hidden_states[depth][0, -patch_count:] for depth in depths])
        features = F.normalize(network.layernorm(patch_tokens.float()), dim=-1)
        return features.unflatten(1, (row_count, column_count))


def compute_principal_components(features: Tensor, component_count: int) -> np.ndarray:
    """Project the last layer of [layers, h, w, C] `features` onto its principal axes.

    Return [component_count, h, w] in order of decreasing variance. The first few components
    separate objects, and the later ones details.
    """
    vectors = features[-1].flatten(0, 1)
    centred = vectors - vectors.mean(0)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors
    # Contiguous, as when the pipeline reads them from a file: the layout changes later rounding.
    components = (centred @ axes.flip(1)[:, :component_count]).T.contiguous()
    return components.unflatten(1, features.shape[1:3]).cpu().numpy()


def _compute_attention(
    _module: object, query: Tensor, key: Tensor, value: Tensor, *_args: object, **_kwargs: object
) -> tuple[Tensor, None]:
    """Implement transformers' `AttentionInterface` for one image.

    The inputs are [1, heads, tokens, channels], and the output is [1, tokens, heads, channels].
    """
    if query.is_cuda or query.dtype == torch.float32:
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).contiguous(), None
    # On a CPU, bfloat16 accelerates plain matrix products, but not torch's fused attention kernel.
    head_outputs = [
        torch.cat(
            [(chunk @ keys.T).softmax(-1) @ values for chunk in queries.split(_QUERY_CHUNK_SIZE)]
        )
        for queries, keys, values in zip(
            query[0] / query.shape[-1] ** 0.5,
            key[0].contiguous(),
            value[0].contiguous(),
            strict=True,
        )
    ]
    return torch.stack(head_outputs, dim=1)[None], None
