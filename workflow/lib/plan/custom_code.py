"""The custom networks, factors and losses of a preset, as validated inputs of jobs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from predseg.config import Preset
from predseg.errors import InputError
from predseg.io.files import read_json, write_json
from predseg.model.params import COMPONENTS, Component, ModelParams, parse_class_reference
from predseg.training.params import TrainParams
from workflow.lib.cache.code_hash import ROOT, hash_json
from workflow.lib.plan.jobs import CodeInputs, DataInput


class CustomCodeCatalogue:
    """The cache keys of the custom classes of `preset`, which validating a model determines.

    `state` is JSON-serialisable. With that of an earlier instance, no validation is repeated.
    """

    def __init__(self, preset: Preset, state: dict[str, Any] | None = None) -> None:
        self._preset = preset
        self.state = state or {"inputs": {}, "layer_counts": {}}

    def validate(self, models: Iterable[tuple[ModelParams, TrainParams]]) -> list[int | None]:
        """Smoke-test `models` in one process. Return the layer count of each custom one."""
        digests, layer_counts = [], self.state["layer_counts"]
        pending: dict[str, list[Any]] = {}
        for params, train_params in models:
            fields = params.model_dump(), train_params.model_dump()
            digests.append(digest := hash_json(fields))
            if digest not in layer_counts and (code := self._resolve_references(params)):
                pending[digest] = [*fields, code]
        results = _run_validation_script(list(pending.values())) if pending else []
        for (digest, (model_fields, _, code)), result in zip(pending.items(), results, strict=True):
            layer_counts[digest] = result["layer_count"]
            for component, key in result["keys"].items():
                class_id = _get_class_id(ModelParams(**model_fields), component)
                self.state["inputs"][class_id] = DataInput(key, code[component], "code")
        return list(map(layer_counts.get, digests))

    def get_inputs(self, params: ModelParams, train_params: TrainParams) -> CodeInputs:
        """Return the custom code of a model, which is validated if one of its classes is new."""
        class_ids = {
            params.get_component_id(component): _get_class_id(params, component)
            for component in self._list_custom_components(params)
        }
        if set(class_ids.values()) - self.state["inputs"].keys():
            self.validate([(params, train_params)])
        return {name: DataInput(*self.state["inputs"][id_]) for name, id_ in class_ids.items()}

    def _list_custom_components(self, params: ModelParams) -> list[Component]:
        return [
            component
            for component in COMPONENTS
            if params.get_name(component) in self._preset.get_custom_classes(component)
        ]

    def _resolve_references(self, params: ModelParams) -> dict[Component, str]:
        """Return the `CustomCode` of `params`, with absolute paths."""
        references = {}
        for component in self._list_custom_components(params):
            custom_class = self._preset.get_custom_classes(component)[params.get_name(component)]
            references[component] = "{}:{}".format(*parse_class_reference(custom_class.path))
        return references


def _get_class_id(params: ModelParams, component: Component) -> str:
    return hash_json([params.get_component_id(component), params.get_arguments(component)])


def _run_validation_script(models: list[list[Any]]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as directory:
        write_json(path := Path(directory, "models.json"), models)
        process = subprocess.run(
            [sys.executable, "-m", "workflow.scripts.validate_custom_code", path],
            env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if not process.returncode:
            return read_json(path)
    last_line = process.stderr.strip().rpartition("\n")[2]
    if " cannot be used. " in last_line:
        raise InputError(last_line)
    references = sorted({reference for *_, code in models for reference in code.values()})
    raise InputError(
        f"Validating {', '.join(references)} ended with exit status {process.returncode}. "
        f"{last_line}".strip()
    )
