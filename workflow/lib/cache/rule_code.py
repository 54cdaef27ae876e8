"""Reading rules and scripts as source: the code in a rule's cache key, and the names it uses."""

import ast
import re
from collections import defaultdict
from contextlib import suppress
from copy import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from workflow.lib.cache.syntax import SyntaxNormaliser

_STATEMENT_START = re.compile(r"^(?=[^\s#)\]}])", re.MULTILINE)
_RULE_HEADER = re.compile(r"(?:use )?rule (\w+)")
_DIRECTIVE = re.compile(r"^( +)(input|params|script):(.*(?:\n(?:\1\s.*|\s*#.*|))*)", re.MULTILINE)
# These names of common.smk are not hashed. They pass on settings and inputs that are already in
# the key, or the device and the paths, which must stay out of it.
_PLAN_ACCESSORS = {"PLAN", "get_job", "get_job_params"}


class _Snakefiles(NamedTuple):
    directives: dict[str, list[ast.stmt]]  # by rule; `input: x=1` is parsed as `input(x=1)`
    definitions: dict[str, list[ast.stmt]]  # the Python statements that bind each name


def outline_rule(root: Path, rule: str, normaliser: SyntaxNormaliser) -> list[Any]:
    """Return the normalised `input`, `params` and `script` of `rule`, and the definitions they use.

    `root` is the directory of the Snakefile.
    """
    directives, definitions = _parse_snakefiles(root)
    code, visited = [normaliser.convert(directives.get(rule, []))], set(_PLAN_ACCESSORS)
    while names := sorted(normaliser.names - visited):
        visited.update(names)
        code += [normaliser.convert(definitions[name]) for name in names if name in definitions]
    return code


def list_script_rules(root: Path) -> list[str]:
    """Return the rules that have a script of the same name."""
    rules = _parse_snakefiles(root).directives
    return sorted(rule for rule in rules if _get_script_path(root, rule).is_file())


@cache
def list_required_names(root: Path, rule: str) -> dict[str, set[str]] | None:
    """Return the names that the plan must supply to the script of `rule`, or None without a script.

    They are the script's `job.input.<name>`, except those that the rule declares itself, and its
    `job.settings.<name>`, under the keys `input` and `settings`.
    """
    directives, path = _parse_snakefiles(root).directives, _get_script_path(root, rule)
    if rule not in directives or not path.is_file():
        return None
    names: dict[str, set[str]] = {"input": set(), "settings": set()}
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        match node:
            case ast.Attribute(ast.Attribute(ast.Name("job"), "input" | "settings" as kind), name):
                names[kind].add(name)
    for directive in directives[rule]:
        match directive:
            case ast.Expr(ast.Call(ast.Name("input"), keywords=keywords)):
                names["input"] -= {keyword.arg for keyword in keywords}
    return names


def _get_script_path(root: Path, rule: str) -> Path:
    return root / f"workflow/scripts/{rule}.py"


@cache
def _parse_snakefiles(root: Path) -> _Snakefiles:
    directives: dict[str, list[ast.stmt]] = defaultdict(list)
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    for path in [*root.glob("Snakefile"), *sorted(root.glob("workflow/**/*.smk"))]:
        for text in _STATEMENT_START.split(path.read_text("utf-8-sig")):
            if header := _RULE_HEADER.match(text):
                for _, keyword, arguments in _DIRECTIVE.findall(text):
                    directives[header[1]] += ast.parse(f"{keyword}({arguments}\n)", path).body
                continue
            with suppress(SyntaxError):  # another of Snakemake's directives
                for statement in ast.parse(text).body:
                    for name, node in _list_definitions(statement):
                        definitions[name].append(node)
    return _Snakefiles(dict(directives), dict(definitions))


def _list_definitions(statement: ast.stmt) -> list[tuple[str, ast.stmt]]:
    """Return each name that `statement` binds, with the part of the statement that binds it."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [(name, statement)]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [
                (alias.asname or alias.name.partition(".")[0], replace(statement, names=[alias]))
                for alias in aliases
            ]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [(name.id, statement) for name in names if isinstance(name.ctx, ast.Store)]
