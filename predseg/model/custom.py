"""Loading a custom network, factor or loss from a reference of the form `file.py:Class`."""

import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

from torch import nn

from predseg.errors import InputError, PredsegError
from predseg.model.field import SwitchedField
from predseg.model.params import Component, parse_class_reference

# The modules that the most recently loaded file imported from its own directory.
_sibling_module_names: set[str] = set()


def load_custom_factory(component: Component, reference: str) -> Callable[..., nn.Module]:
    """Execute the file of `reference`, and return a function that builds its `component`.

    The file may import modules from its directory, either as a script does or by relative import.
    """
    path, class_name = parse_class_reference(reference)
    with wrap_custom_errors(reference):
        module = _import_file(path)
    if not callable(factory := getattr(module, class_name, None)):
        raise InputError(f"{path} defines no class {class_name}.")
    base_class = SwitchedField if component == "factor" else nn.Module

    def create_instance(*arguments: object, **options: object) -> nn.Module:
        with wrap_custom_errors(reference):
            instance = factory(*arguments, **deepcopy(options))  # it may modify a list or a dict
        if not isinstance(instance, base_class):
            base_name = "SwitchedField" if component == "factor" else "torch.nn.Module"
            raise InputError(
                f"{reference} must create a {base_name}, not a {type(instance).__name__}."
            )
        return instance

    return create_instance


@contextmanager
def wrap_custom_errors(*references: str) -> Iterator[None]:
    """Convert any exception in the block to a one-line `InputError` that names `references`.

    If the traceback passes through a referenced file, the message includes the line number.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        location = " with ".join(references)
        if isinstance(error, PredsegError):
            raise InputError(f"{location}: {error}") from error
        paths = {reference: str(parse_class_reference(reference)[0]) for reference in references}
        for frame in traceback.extract_tb(error.__traceback__):
            if names := [reference for reference, path in paths.items() if path == frame.filename]:
                location = f"{' with '.join(names)}, line {frame.lineno}"
        cause = " ".join(str(error).split())
        raise InputError(f"{location}: {type(error).__name__}: {cause}") from error


def _import_file(path: Path) -> ModuleType:
    """Import `path` as a submodule of a new, uniquely named package for its directory."""
    directory = path.parent
    for name in _sibling_module_names:  # two files may each import a different `blocks.py`
        sys.modules.pop(name, None)
    sys.path[:] = [str(directory), *(entry for entry in sys.path if entry != str(directory))]
    package, previous_names = ModuleType(f"custom_{uuid.uuid4().hex}"), set(sys.modules)
    package.__path__ = [str(directory)]
    loader = SourceFileLoader(f"{package.__name__}.__custom__", str(path))
    spec = spec_from_loader(loader.name, loader)
    assert spec
    module = module_from_spec(spec)
    sys.modules |= {package.__name__: package, loader.name: module}
    try:
        loader.exec_module(module)
    finally:
        new_names = set(sys.modules) - previous_names
        _sibling_module_names.clear()
        _sibling_module_names.update(name for name in new_names if _is_sibling(name, directory))
    return module


def _is_sibling(module_name: str, directory: Path) -> bool:
    """Return whether `module_name` was imported from `directory`, and is not part of predseg."""
    top_level_name = module_name.partition(".")[0]
    path = Path(getattr(sys.modules[module_name], "__file__", "") or "")
    return top_level_name != "predseg" and (
        path == directory / f"{top_level_name}.py"
        or path.is_relative_to(directory / top_level_name)
    )
