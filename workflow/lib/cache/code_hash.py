"""Hashing the code that can change a job's numbers.

That code is the `input`, `params` and `script` of the job's rule, the script itself, and every
module of this project that those import, directly or not. A module is hashed whole.
"""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from workflow.lib.cache.rule_code import outline_rule
from workflow.lib.cache.syntax import Origin, SyntaxNormaliser, list_bindings

ROOT = Path(__file__).parents[3]

# These cannot change a number, or do so only through settings, which are in the cache key.
UNHASHED_MODULES = {
    "predseg.config_model",
    "predseg.data.download",
    "predseg.data.params",
    "predseg.errors",
    "predseg.io.files",
    "predseg.model.catalogue",
    "predseg.model.params",
    "predseg.runtime",
    "predseg.training.execution",
    "predseg.training.params",
    "workflow.lib.lifecycle",
    "workflow.lib.paths",
    "workflow.lib.plan.jobs",
}
# In a dictionary with one of these names, only the entries that a job selects are hashed.
_REGISTRIES = "NETWORKS", "FACTORS", "LOSSES"
# A file with one of these suffixes is hashed with the module beside it that contains its name.
_ASSET_SUFFIXES = ".csv", ".jinja"


class _ParsedModule(NamedTuple):
    digest: str | None  # None if the module contains nothing but imports
    used_imports: list[Origin]  # dependencies of the module's own code
    bindings: list[tuple[str, Origin]]  # all top-level imports, which other modules may re-import


def hash_json(value: Any) -> str:
    """Return 12 hexadecimal digits that identify the JSON-serialisable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@cache
def hash_rule_code(rule: str, choices: tuple[str, ...] = ()) -> str:
    """Return the code digest of a job of `rule` that uses the registry entries in `choices`."""
    normaliser = SyntaxNormaliser()
    rule_code = outline_rule(ROOT, rule, normaliser)
    imports = [(f"workflow.scripts.{rule}", ""), *list_origins(normaliser, "")]
    return hash_json([rule_code, hash_modules(imports, choices)])


def list_origins(normaliser: SyntaxNormaliser, package: str) -> list[Origin]:
    """Return what the statements in `normaliser.imports` import, relative to `package`."""
    return [origin for node in normaliser.imports for _, origin in list_bindings(node, package)]


def hash_modules(imports: Iterable[Origin], choices: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the digest of each project module that is reachable from `imports`, by its name.

    `choices` are the keys of the registry entries to include.
    """
    digests, pending, visited = {}, list(imports), set()
    while pending:
        name, attribute = origin = pending.pop()
        if origin in visited or name in UNHASHED_MODULES or not _find_source(name):
            continue
        visited.add(origin)
        module = _parse_module(name, choices)
        if module.digest:
            digests[name] = module.digest
        parent_package, possible_submodule = name.rpartition(".")[0], f"{name}.{attribute}"
        pending += [(parent_package, ""), (possible_submodule, "*"), *module.used_imports]
        pending += [source for bound, source in module.bindings if attribute in (bound, "*")]
    return digests


@cache
def _parse_module(name: str, choices: tuple[str, ...]) -> _ParsedModule:
    path = _find_source(name)
    assert path
    source = path.read_bytes()
    if choices and not any(registry.encode() in source for registry in _REGISTRIES):
        return _parse_module(name, ())  # one cache entry serves all `choices`
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    bindings: list[tuple[str, Origin]] = []
    statements: list[ast.stmt] = []
    for node in ast.parse(source, path).body:
        match node:
            case ast.Import() | ast.ImportFrom():
                bindings += list_bindings(node, package)
            case ast.Assign(value=ast.Call(keywords=[ast.keyword("submod_attrs", table)])):
                for submodule, attributes in ast.literal_eval(table).items():  # for lazy_loader
                    bindings += [(key, (f"{name}.{submodule}", key)) for key in attributes]
            case _:
                statements += _filter_statement(node, choices)
    normaliser = SyntaxNormaliser()
    code = normaliser.convert(statements)
    # An import of a whole module always counts, as it may be there for its side effects.
    used_bindings = [
        (bound, (module, attribute))
        for bound, (module, attribute) in bindings
        if module not in UNHASHED_MODULES
        and (bound in normaliser.names or attribute == "*" or _find_source(f"{module}.{attribute}"))
    ]
    asset_digests = [
        hash_json(asset.read_text("utf-8"))
        for text in sorted(normaliser.strings)
        if text.endswith(_ASSET_SUFFIXES) and (asset := path.with_name(Path(text).name)).is_file()
    ]
    digest = hash_json([code, sorted(used_bindings), asset_digests]) if code else None
    used_imports = [origin for _, origin in used_bindings] + list_origins(normaliser, package)
    return _ParsedModule(digest, used_imports, bindings)


def _filter_statement(node: ast.stmt, choices: tuple[str, ...]) -> Iterator[ast.stmt]:
    """Yield `node` without the registry entries that are not in `choices`. Skip `__all__`."""
    match node:
        case ast.Assign(targets=[ast.Name("__all__")]):
            return
        case ast.Assign(targets=[ast.Subscript(ast.Name(name), ast.Constant(key))]):
            if name in _REGISTRIES and key not in choices:
                return
        case ast.AnnAssign(ast.Name(name), value=ast.Dict() as table) if name in _REGISTRIES:
            for index, key_node in reversed(list(enumerate(table.keys))):
                if isinstance(key_node, ast.Constant) and key_node.value not in choices:
                    del table.keys[index], table.values[index]
    yield node


@cache
def _find_source(module: str) -> Path | None:
    """Return the source file of `module`, or None if it is not a module of this project."""
    parts = module.split(".")
    stem = ROOT.joinpath(*parts)
    candidates = [stem / "__init__.py", Path(f"{stem}.py")] if all(parts) else []
    return next(filter(Path.is_file, candidates), None)
