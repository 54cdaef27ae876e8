"""Validate models with custom code and compute its cache keys. This script belongs to no rule.

Planning runs it as a subprocess, which keeps torch and custom code out of Snakemake's process. Its
argument is a JSON file with a list of models, each as the fields of `ModelParams`, the fields of
`TrainParams` and the `CustomCode`. It replaces that list with the result of `validate_models`.
"""

import os
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from predseg.errors import PredsegError
from predseg.io.files import read_json, write_json
from predseg.model.params import Arguments, Component, ModelParams
from predseg.training.params import TrainParams
from predseg.training.validation import validate_custom_model
from workflow.lib.cache.code_hash import ROOT, hash_json, hash_rule_code
from workflow.lib.cache.custom_code import get_record_path, hash_class_files
from workflow.lib.cache.initial_state import (
    CHANNEL_COUNT,
    build_seeded_module,
    hash_tensors,
    list_tensors,
    summarise_tensors,
)

# The files in these directories are never hashed as part of a custom class.
EXCLUDED_DIRECTORIES = [
    Path(str(directory)).resolve()
    for directory in (
        *(sys.prefix, sys.base_prefix, site.getusersitepackages(), *site.getsitepackages()),
        *(ROOT / "predseg", ROOT / "workflow", "/dev", "/etc", "/proc", "/sys"),
    )
]
IMAGE_SIDE_LENGTH = 448  # a multiple of the usual strides
FEATURE_SIDE_LENGTH = 16


def trace_read_files() -> set[str]:
    """Return a set that receives the path of each file that is opened read-only from now on."""
    paths: set[str] = set()

    def record_open(event: str, arguments: tuple) -> None:
        if event == "open":
            file, _, flags = arguments
            if not isinstance(file, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                paths.add(os.fsdecode(file))

    sys.addaudithook(record_open)
    return paths


def is_custom_file(path: Path, reference: str) -> bool:
    """Return whether `path` belongs to the class `reference`, not to a library or its cache."""
    is_hidden = any(part.startswith(".") for part in set(path.parts) - set(Path(reference).parts))
    is_excluded = any(map(path.is_relative_to, EXCLUDED_DIRECTORIES))
    return path.is_file() and path.suffix != ".pyc" and not (is_hidden or is_excluded)


def hash_class(component: Component, reference: str, arguments: Arguments) -> str:
    """Return the key of the class `reference`, and record the values by which jobs detect changes.

    The class is built on every call, as nothing else reveals which files it reads now.
    """
    previous_modules, read_paths = set(sys.modules), trace_read_files()
    tensors = list_tensors(build_seeded_module(component, reference, arguments))
    module = build_seeded_module(component, reference, arguments)
    # A tensor from an unseeded generator differs between two instances, so it is not hashed.
    hashes = dict(hash_tensors(tensors).items() & hash_tensors(list_tensors(module)).items())
    # A forward pass reveals the files that are read lazily. Validation reports its errors.
    with suppress(Exception), torch.no_grad():
        side_length = IMAGE_SIDE_LENGTH if component == "network" else FEATURE_SIDE_LENGTH
        module.eval()(torch.rand(1, CHANNEL_COUNT, side_length, side_length))
    paths = {Path(path).resolve() for path in read_paths}
    for name in set(sys.modules) - previous_modules:
        file = getattr(sys.modules[name], "__file__", None)
        if isinstance(file, str) and is_custom_file(path := Path(file).resolve(), reference):
            paths.add(path)
            if path.suffix == ".py":
                del sys.modules[name]  # another class that uses it must import it again
    files = sorted(str(path) for path in paths if is_custom_file(path, reference))
    files_digest = hash_class_files(reference, files)
    key = hash_json([component, files_digest, arguments, hashes])
    record = {
        "component": component,
        "arguments": arguments,
        "files": files,
        "files_digest": files_digest,
        "checksums": summarise_tensors({name: tensors[name] for name in hashes}),
    }
    write_json(get_record_path(key, reference), record)
    return key


@contextmanager
def exit_on_error(params: ModelParams, code: Mapping[Component, str]) -> Iterator[None]:
    """Exit with a message that names the components in `code`, if the block raises an error."""
    try:
        yield
    except PredsegError as error:
        names = (f"{component} {params.get_name(component)}" for component in code)
        sys.exit(f"The {' with the '.join(names)} cannot be used. {error}")


def validate_models(models: list[list[Any]]) -> list[dict[str, Any]]:
    """Return the `keys` of each model's custom components, and its `layer_count`."""
    keys_by_class: dict[str, str] = {}
    results: list[dict[str, Any]] = []
    for model_fields, _, code in models:
        params, keys = ModelParams(**model_fields), {}
        for component, reference in code.items():
            specification = component, reference, params.get_arguments(component)
            if (class_id := hash_json(specification)) not in keys_by_class:
                with exit_on_error(params, {component: reference}):
                    keys_by_class[class_id] = hash_class(*specification)
            keys[component] = keys_by_class[class_id]
        results.append({"keys": keys})
    # Validation imports custom modules too, so it follows all hashing. A success is cached.
    for (model_fields, train_fields, code), result in zip(models, results, strict=True):
        params = ModelParams(**model_fields)
        built_in_names = params.network, params.factor, params.loss
        code_hash = hash_rule_code("validate_custom_code", built_in_names)
        path = get_record_path(result["keys"], model_fields, train_fields, code_hash)
        if not path.exists():
            with exit_on_error(params, code):
                write_json(path, validate_custom_model(params, TrainParams(**train_fields), code))
        result["layer_count"] = read_json(path)
    return results


if __name__ == "__main__":
    request_path = Path(sys.argv[1])
    write_json(request_path, validate_models(read_json(request_path)))
