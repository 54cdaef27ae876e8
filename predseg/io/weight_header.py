"""The JSON header of predseg's safetensors files.

It is separate from `predseg.io.weights`, so that reading a header does not import torch.
"""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open

from predseg.errors import wrap_read_errors

Header = dict[str, Any]


def read_header(path: Path, kind: str = "weights") -> Header:
    """Return the header of `path`, which is empty if predseg did not write the file.

    `kind` only describes the expected file in an error message.
    """
    with wrap_read_errors(path, f"a predseg {kind} file"), safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {}).get("predseg", "{}"))
