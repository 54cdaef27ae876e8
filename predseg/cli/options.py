"""Options that several commands share."""

from typing import Annotated

from typer import Option

from predseg.detectors.bundled import DEFAULT_GRANULARITY

Device = Annotated[str, Option(help="Compute on this torch device, such as cpu, cuda or cuda:1.")]
Factor = Annotated[str | None, Option(help="Load a custom factor's code from FILE.py:CLASS.")]
Granularity = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="Detect from object outlines (0) to every visible edge (1), with fast or best. The "
        f"default is {DEFAULT_GRANULARITY}.",
    ),
]
Jobs = Annotated[
    int | None, Option(min=1, help="Use this many threads. The default is one per core.")
]
Layer = Annotated[
    int | None,
    Option(
        min=0,
        help="Use this layer of the model's network. The default is the calibrated layer, or 0.",
    ),
]
Megapixels = Annotated[float, Option(min=0.001, max=8, help="Analyse larger images at this size.")]
Network = Annotated[str | None, Option(help="Load a custom network's code from FILE.py:CLASS.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that were edited or are from other inputs.")
]
