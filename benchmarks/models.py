"""The paper's models at stride 1, where a cell for every pixel makes them most expensive."""

from dataclasses import replace

from predseg.detectors.bundled import find_weights
from predseg.detectors.paper.detector import Detector
from predseg.model.model import Model
from predseg.model.params import ModelParams


def make_dense_config(model_config: ModelParams) -> ModelParams:
    """Return a copy of `model_config` with stride 1."""
    values = model_config.model_dump()
    return ModelParams(**values | {"architecture": values["architecture"] | {"stride": 1}})


def load_bundled_detector(name: str, dense: bool = True) -> Detector:
    """Load the bundled model `name`, at stride 1 if `dense` and otherwise at its own stride."""
    detector = Detector.load(find_weights(name))
    model = Model(make_dense_config(detector.model.params) if dense else detector.model.params)
    model.load_state_dict(detector.model.state_dict())
    return replace(detector, model=model)
