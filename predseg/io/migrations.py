"""Conversion of the files of earlier releases to the current formats.

Each reader calls the migrations that it needs. If the shared safetensors reader called them, a new
migration would change the cache key of every job.
"""

from typing import Any

type Json = dict[str, Any]

# The typical magnitude of each gradient on contours in natural images, by its exponent's name.
_TYPICAL_GRADIENTS = {"feature_power": 0.053, "colour_power": 4.3}


def migrate_best_notes(notes: Json, version: int) -> Json:
    """Return the `notes` of a weight file of `best` with format `version`, in the current format.

    Version 1 multiplied the spectral contours by two gradient magnitudes, and its calibration scale
    includes their typical values, which are divided out here.
    """
    if version > 1:
        return notes
    best_params, calibration = dict(notes["best"]), dict(notes["calibration"])
    for exponent_name, gradient in _TYPICAL_GRADIENTS.items():
        calibration["scale"] /= gradient ** best_params.pop(exponent_name)
    if not (spectral_power := best_params.pop("spectral_power")):
        raise ValueError("best.spectral_power is 0, but this version's best requires globalization")
    calibration["scale"] **= 1 / spectral_power
    return notes | {"best": best_params, "calibration": calibration}


def migrate_globalize_params(params: Json) -> Json:
    """Default `normals` in a weight file's `globalize` parameters to "filter", as 0.2.0 used."""
    return {"normals": "filter"} | params


def migrate_summary(summary: Json) -> Json:
    """Add `compared`, which 0.2.0 did not write, to the content of a `source/summary.json`."""
    return {"compared": []} | summary


def migrate_extension_params(params: Json) -> Json:
    """Add `lessons.fast` to the extensions' recorded `params`. 0.2.0 used no synthetic samples."""
    return params | {"lessons": {"fast": {"drawings": 0, "collages": 0}} | params["lessons"]}
