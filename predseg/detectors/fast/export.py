"""The export of `fast` to ONNX."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from predseg.detectors.fast.detector import FastDetector
from predseg.errors import PredsegError
from predseg.io.files import write_atomically

_DYNAMIC_AXIS_NAMES = {0: "batch", 2: "height", 3: "width"}
_OPSET_VERSION = 18


def export_onnx(detector: FastDetector, path: Path, shape: tuple[int, int] | None = None) -> None:
    """Write `detector` to `path` as an ONNX graph.

    The input `images` is [B, 3, H, W] in 0–1, and the output `contours` is [B, H, W] in 0–1. With
    `shape`, B is 1 and (H, W) is `shape`. Otherwise all three are dynamic.
    """
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise PredsegError(
            "The ONNX export needs onnxscript. Install it with: pip install '.[onnx]'"
        ) from error
    for logger_name in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    if shape:
        detector.validate_shape(shape)
        example_shape, dynamic_shapes = (1, 3, *shape), None
    else:
        # The example has a middle pyramid level and is not square, so that the exporter does not
        # assume that any two dimensions are equal.
        side_length = round(5e3 * detector.megapixels**0.5)
        example_shape = 2, 3, side_length, side_length + 9
        dynamic_shapes = [dict.fromkeys(_DYNAMIC_AXIS_NAMES, torch.export.Dim.DYNAMIC)]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            detector.module,
            (torch.empty(example_shape),),
            input_names=["images"],
            output_names=["contours"],
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET_VERSION,
            dynamo=True,
            optimize=bool(shape),  # with dynamic shapes it is slow, and finds few constants
            verbose=False,
        )
    assert program
    model = program.model_proto
    if not shape:
        _name_dynamic_axes(model.graph)
    _strip_node_metadata(model.graph)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def _name_dynamic_axes(graph: Any) -> None:
    input_dimensions, output_dimensions = (
        values[0].type.tensor_type.shape.dim for values in (graph.input, graph.output)
    )
    for output_axis, (input_axis, name) in enumerate(_DYNAMIC_AXIS_NAMES.items()):
        input_dimensions[input_axis].dim_param = output_dimensions[output_axis].dim_param = name
    graph.ClearField("value_info")  # its shapes still use the exporter's dimension names


def _strip_node_metadata(graph: Any) -> None:
    """Remove the source locations, which contain local paths, from `graph` and its subgraphs."""
    for node in graph.node:
        node.ClearField("metadata_props")
        for attribute in node.attribute:
            _strip_node_metadata(attribute.g)
