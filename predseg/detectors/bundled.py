"""The bundled weight files and the default settings of inference.

The command's help, the reports and workflow planning import this module, so it must not import
torch. `registry.py` loads the files.
"""

from pathlib import Path

from predseg.errors import InputError

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
DEFAULT_MODEL = "fast"
WORKING_MEGAPIXELS = 0.1545  # 481 × 321, the size at which the models were trained and calibrated
DEFAULT_GRANULARITY = 0.25
REGION_THRESHOLD = 0.5  # between the thresholds that maximise the val covering of fast and best
PRETRAINED_SUFFIX = " (pretrained)"  # appended to the name of a model that a run only scores


def find_weights(model: str | Path, weights_directory: Path = WEIGHTS_DIRECTORY) -> Path:
    """Return the weight file of `model`: a name in `weights_directory`, or else a path."""
    bundled_paths = {path.stem: path for path in sorted(weights_directory.glob("*.safetensors"))}
    path = bundled_paths.get(str(model), Path(model).expanduser())
    if not path.is_file():
        raise InputError(
            f"The model {model} is neither a file nor one of {', '.join(bundled_paths)}."
        )
    return path
