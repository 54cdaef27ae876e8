"""Syntax trees as JSON values, without comments, docstrings, annotations and messages."""

import ast
from collections.abc import Collection, Iterator
from importlib.util import resolve_name
from typing import Any

Origin = tuple[str, str]  # a module and a name imported from it, or "*" for the whole module

# Only the first argument of these functions can affect a result, and only if it is not a string.
MESSAGE_FUNCTIONS = "print", "warn", "wrap_read_errors", "track_progress"
_STRING_NODES = ast.Constant, ast.JoinedStr
_IGNORED_FIELDS = "annotation", "returns", "type_comment", "type_params", "ctx", "kind", "msg"


class SyntaxNormaliser:
    """Converts syntax trees to JSON values that do not depend on the Python version.

    `names`, `strings` and `imports` accumulate the identifiers, string constants and import
    statements of all converted nodes.
    """

    def __init__(self, message_functions: Collection[str] = MESSAGE_FUNCTIONS) -> None:
        self.message_functions = message_functions
        self.names: set[str] = set()
        self.strings: set[str] = set()
        self.imports: list[ast.Import | ast.ImportFrom] = []

    def convert(self, node: Any) -> Any:
        """Return the JSON value of `node`, which is an AST node, a list or a field's value."""
        match node:
            case list():
                return [self.convert(child) for child in node if not self._is_text_only(child)]
            case ast.Name(id=name):
                self.names.add(name)
                return name
            case ast.Constant(value=value):
                if isinstance(value, str):
                    self.strings.add(value)
                return repr(value)
            case ast.Raise():
                return "raise"
            case ast.Call(ast.Name(name), [first, *_]) if name in self.message_functions:
                return [name, None if isinstance(first, _STRING_NODES) else self.convert(first)]
            case ast.Import() | ast.ImportFrom():
                self.imports.append(node)
            case _ if not isinstance(node, ast.AST):
                return node
        fields = {
            field: self.convert(value)
            for field in node._fields
            if field not in _IGNORED_FIELDS and (value := getattr(node, field, None))
        }
        return [type(node).__name__, fields]

    def _is_text_only(self, node: Any) -> bool:
        """Return whether `node` is a docstring, a `__str__` method or a printed string."""
        match node:
            case ast.Expr(value=ast.Constant()) | ast.FunctionDef(name="__str__"):
                return True
            case ast.Expr(value=ast.Call(ast.Name(name), [argument])):
                return name in self.message_functions and isinstance(argument, _STRING_NODES)
        return False


def list_bindings(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, Origin]]:
    """Yield each name that an import statement in `package` binds, with its origin."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], (alias.name, "*")
        else:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield alias.asname or alias.name, (module, alias.name)
