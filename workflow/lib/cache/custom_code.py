"""The cache keys of custom networks, factors and losses.

A key covers the source and data files that a class reads, its arguments and its initial tensors.
The subprocess `workflow.scripts.validate_custom_code` finds those files and tensors.
"""

import ast
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from predseg.io.files import read_json
from workflow.lib.cache.code_hash import hash_json, hash_modules, list_origins
from workflow.lib.cache.data_hash import hash_data
from workflow.lib.cache.syntax import SyntaxNormaliser
from workflow.lib.paths import SCRATCH_DIRECTORY

_PLACEHOLDER_PACKAGE = "custom.package"  # against which relative imports are resolved
# Code that uses one of these can reach a definition without naming it.
_REFLECTION = re.compile(
    r"\b(globals|locals|vars|getattr|attrgetter|exec|(?<!\.)eval|sys|inspect|importlib|pickle|"
    r"metaclass|__(dict|globals|import|init_subclass|subclasses)__)\b"
)


def get_record_path(*identifiers: Any) -> Path:
    """Return the path of the JSON record about custom code that `identifiers` name."""
    return SCRATCH_DIRECTORY / "custom_code" / f"{hash_json(identifiers)}.json"


def is_class_unchanged(key: str, reference: str) -> bool:
    """Return whether `file.py:Class` still has the files and initial tensors that gave `key`."""
    from workflow.lib.cache import initial_state  # imports torch

    record = read_json(get_record_path(key, reference))
    try:
        if hash_class_files(reference, record["files"]) != record["files_digest"]:
            return False
    except OSError, SyntaxError:
        return False
    module = initial_state.build_seeded_module(record["component"], reference, record["arguments"])
    tensors = initial_state.list_tensors(module)
    checksums = initial_state.summarise_tensors(tensors)
    return all(
        math.isclose(checksums.get(name, math.nan), expected, rel_tol=1e-5)
        for name, expected in record["checksums"].items()
    )


def hash_class_files(reference: str, files: Sequence[str]) -> str:
    """Return the digest of `file.py:Class`, its other `files`, and their imports from predseg.

    Classes and functions in its main file that it cannot reach do not count, so that several
    classes can share a file.
    """
    main_file, _, class_name = reference.rpartition(":")
    main_tree = ast.parse(Path(main_file).read_bytes(), main_file)
    paths = [Path(file) for file in files if file != main_file]
    trees = {path: ast.parse(path.read_bytes(), path) for path in paths if path.suffix == ".py"}
    normaliser = SyntaxNormaliser(["print"])
    normaliser.names.add(class_name)

    def hash_dependency(path: Path) -> str:
        if path in trees:
            return hash_json(normaliser.convert(trees[path]))
        return hash_data("file", path).key

    dependency_digests = sorted((path.name, hash_dependency(path)) for path in paths)
    sources = map(ast.unparse, [main_tree, *trees.values()])
    has_reflection = any(map(_REFLECTION.search, sources))
    main_code = _convert_reachable(main_tree.body, normaliser, keep_all=has_reflection)
    origins = list_origins(normaliser, _PLACEHOLDER_PACKAGE)
    imports = [(module, name) for module, name in origins if module.startswith("predseg")]
    registry_keys = tuple(sorted(normaliser.strings))  # any string may select an entry
    module_digests = hash_modules(imports, registry_keys)
    return hash_json([class_name, main_code, dependency_digests, module_digests])


def _convert_reachable(
    body: list[ast.stmt], normaliser: SyntaxNormaliser, keep_all: bool
) -> list[Any]:
    """Convert `body`, except for the undecorated definitions that no converted code names."""

    def is_reachable(node: ast.stmt) -> bool:
        if keep_all or not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.decorator_list:
            return True
        imported_names = {name for _, name in list_origins(normaliser, _PLACEHOLDER_PACKAGE)}
        is_in_string = any(node.name in text for text in normaliser.strings)
        return is_in_string or node.name in normaliser.names | imported_names

    code: dict[int, Any] = {}
    while indices := [i for i, node in enumerate(body) if i not in code and is_reachable(node)]:
        code |= {index: normaliser.convert([body[index]]) for index in indices}
    return [code[index] for index in sorted(code) if code[index]]
