"""The container of weights and checkpoints: a safetensors file with a versioned JSON header.

Nothing is unpickled.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load, save
from torch import Tensor

from predseg.errors import InputError, wrap_read_errors
from predseg.io.files import write_atomically
from predseg.io.weight_header import Header, read_header


def write_tensors(
    path: Path, kind: str, version: int, header: Header, tensors: dict[str, Tensor]
) -> None:
    """Write `tensors` to `path` atomically, adding `kind`, `version` and a checksum to `header`."""
    # Cloned, because safetensors rejects tensors that share memory, such as tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = {"kind": kind, "version": version, **header}
    # A single metadata entry keeps files reproducible: safetensors writes several in random order.
    metadata = {"predseg": json.dumps(header | {"sha256": _compute_checksum(header, tensors)})}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))


@contextmanager
def open_tensors(
    path: Path, kind: str, max_version: int
) -> Iterator[tuple[Header, dict[str, Tensor]]]:
    """Yield the header and the tensors of `path`, after verifying its kind, version and checksum.

    Build the model within the block: an exception there becomes an `InputError` that names `path`.
    Files from 0.2.0 have no checksum.
    """
    with wrap_read_errors(path, f"a predseg {kind} file"):
        header = read_header(path, kind)
        if header.get("kind") != kind:
            raise InputError(
                f"{path} is not a predseg {kind} file: its kind is {header.get('kind', 'missing')}."
            )
        if header["version"] > max_version:
            raise InputError(
                f"{path} has format version {header['version']}, but the latest supported version "
                f"is {max_version}; upgrade predseg."
            )
        tensors = load(path.read_bytes())
        if "sha256" in header and header.pop("sha256") != _compute_checksum(header, tensors):
            raise InputError(f"{path} is damaged: its content does not match its checksum.")
        try:
            yield header, tensors
        except ValidationError as error:
            details = error.errors()[0]
            key = ".".join(map(str, details["loc"]))
            raise ValueError(
                f"this version of predseg does not support {key}={details['input']!r} "
                f"({details['msg']})"
            ) from error
        except KeyError as error:
            raise ValueError(f"the key {error} is missing") from error


def pop_state_dict(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the entries of `tensors` that start with `prefix`, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def _compute_checksum(header: Header, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
