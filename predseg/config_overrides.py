"""Merging the levels of the parameters: the file's top level, a preset and the command line."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML, YAMLError

from predseg.errors import InputError
from predseg.model.catalogue import NETWORK_NAMES
from predseg.model.params import COMPONENTS

KeyPath = tuple[Any, ...]

# A preset that does not mention one of these does not inherit its top-level values either.
OPT_IN_SECTIONS = {"extensions", "ownership"}
PER_NETWORK_SECTIONS = "train", "resources"
_OPTIONAL_SECTIONS = {*OPT_IN_SECTIONS, "scenes"}
_ARGUMENT_KEYS = "args", *(f"{component}_args" for component in COMPONENTS)
_NULL_STRINGS = "null", "Null", "NULL", "~", ""  # Snakemake passes nested values as strings


def merge_mappings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` merged into it recursively."""
    merged = dict(base)
    for key, value in overrides.items():
        are_mappings = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_mappings(merged[key], value) if are_mappings else value
    return merged


def apply_overrides(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the command line's `overrides` merged into it recursively.

    Unlike in the file, a value under `all` also replaces the values that `base` has for individual
    names, and `ablations` replace those of `base`. Strings such as "null" become None.
    """
    merged = dict(base)
    if isinstance(overrides_for_all := overrides.get("all"), Mapping):
        for name, section in base.items():
            if isinstance(section, Mapping):
                merged[name] = apply_overrides(section, overrides_for_all)
    for key, value in overrides.items():
        if key in _ARGUMENT_KEYS:
            value = _parse_scalars(value)
        if isinstance(value, Mapping):
            section = {} if key == "ablations" else merged.get(key)
            if isinstance(section, str) and "args" in value:  # the short form of a `CustomClass`
                section = {"path": section}
            merged[key] = apply_overrides(section if isinstance(section, Mapping) else {}, value)
        elif isinstance(value, list):
            merged[key] = [None if item in _NULL_STRINGS else item for item in value]
        else:
            merged[key] = None if value in _NULL_STRINGS else value
    return merged


def _parse_scalars(value: Any) -> Any:
    """Convert the strings in `value` that YAML reads as numbers or booleans.

    No config model converts a constructor's arguments, because their types are unknown.
    """
    if isinstance(value, Mapping):
        return {key: _parse_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_parse_scalars, value))
    with suppress(YAMLError):
        parsed = YAML(typ="safe").load(value) if isinstance(value, str) else value
        if isinstance(parsed, int | float):
            return parsed
    return value


def validate_precedence(top_level: Mapping, presets: Mapping[str, Any], preset_name: str) -> None:
    """Raise an `InputError` for a value that would be overridden silently, and so has no effect.

    That is a `top_level` value that the preset `preset_name` overrides and that none of `presets`
    needs as a default, or a value under `all` that every network overrides.
    """
    leaves_by_preset = {name: dict(_iterate_leaves(values)) for name, values in presets.items()}
    top_level_leaves = dict(_iterate_leaves(top_level))
    preset_leaves = leaves_by_preset[preset_name]
    for path, value in top_level_leaves.items():
        is_overridden = path in preset_leaves and preset_leaves[path] != value
        if is_overridden and not _is_used_as_default(path, leaves_by_preset):
            raise InputError(
                f"The top-level {format_key_path(path)}: {value} has no effect, because "
                f"presets.{preset_name} sets it to {preset_leaves[path]}. Change it there, or pass "
                "it with --config."
            )

    merged_leaves = top_level_leaves | preset_leaves
    custom_names = [path[1] for path in merged_leaves if path[0] == "networks" and path[1:]]
    network_names = [*NETWORK_NAMES, *custom_names]
    for path, value in merged_leaves.items():
        if path[0] not in PER_NETWORK_SECTIONS or path[1:2] != ("all",):
            continue
        if path not in preset_leaves and _is_used_as_default(path, leaves_by_preset):
            continue
        if all((path[0], network, *path[2:]) in merged_leaves for network in network_names):
            full_path = ("presets", preset_name, *path) if path in preset_leaves else path
            raise InputError(
                f"{format_key_path(full_path)}: {value} has no effect, because every network "
                "overrides it. Change the networks' values, or pass it with --config."
            )


def _is_used_as_default(
    path: KeyPath, leaves_by_preset: Mapping[str, Mapping[KeyPath, Any]]
) -> bool:
    """Return whether some preset has the section of `path`, but no value for it in any network."""

    def drop_network_name(path: KeyPath) -> KeyPath:
        return (path[0], *path[2:]) if path[0] in PER_NETWORK_SECTIONS else path

    section = path[0]
    return any(
        drop_network_name(path) not in map(drop_network_name, leaves)
        for leaves in leaves_by_preset.values()
        if section not in _OPTIONAL_SECTIONS or any(leaf[0] == section for leaf in leaves)
    )


def _iterate_leaves(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and the value of each leaf of the nested mapping `node`."""
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from _iterate_leaves(value, (*path, key))
    elif path:
        yield path, node


def format_key_path(path: KeyPath) -> str:
    return ".".join(map(str, path))
