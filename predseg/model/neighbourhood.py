"""The disc-shaped neighbourhoods of a feature map's positions (Figure 1D)."""

from itertools import product

from predseg.errors import InputError

Offset = tuple[int, int]  # (dy, dx) in cells

_MAX_RADIUS = 7
# An offset and its negation share a factor, so only the lexicographically positive one is listed.
_HALF_PLANE_OFFSETS = [
    offset for offset in product(range(-_MAX_RADIUS, _MAX_RADIUS + 1), repeat=2) if offset > (0, 0)
]
_OFFSETS_BY_NEIGHBOUR_COUNT = {
    2 * len(offsets): offsets
    for squared_radius in range(1, (_MAX_RADIUS + 1) ** 2)
    if (offsets := tuple((y, x) for y, x in _HALF_PLANE_OFFSETS if y**2 + x**2 <= squared_radius))
}


def validate_neighbour_count(neighbours: int) -> int:
    """Return `neighbours` if it fills a disc. Otherwise raise with the nearest valid counts."""
    valid_counts = _OFFSETS_BY_NEIGHBOUR_COUNT.keys()
    if neighbours in valid_counts:
        return neighbours
    smaller = [count for count in valid_counts if count < neighbours]
    larger = [count for count in valid_counts if count > neighbours]
    nearest = " or ".join(map(str, smaller[-1:] + larger[:1]))
    raise InputError(
        f"neighbours must fill a complete disc of at most {max(valid_counts)} cells: "
        f"use {nearest}, not {neighbours}."
    )


def get_offsets(neighbours: int) -> tuple[Offset, ...]:
    """Return the `neighbours / 2` offsets of a neighbourhood, one per factor, with dy ≥ 0."""
    return _OFFSETS_BY_NEIGHBOUR_COUNT[validate_neighbour_count(neighbours)]


def get_radius(neighbours: int) -> int:
    """Return the largest offset component in cells.

    A map contains a pair at every offset only if its height and width exceed this radius.
    """
    return max(dy for dy, _ in get_offsets(neighbours))


def get_pair_slices(offset: Offset, height: int, width: int) -> tuple[tuple[slice, slice], ...]:
    """Return the 2-D slices of the positions with a neighbour at `offset`, and of the neighbours.

    The map has `height` × `width` cells, and `offset` must have dy ≥ 0.
    """
    dy, dx = offset
    row_count, column_count = max(height - dy, 0), max(width - abs(dx), 0)
    first_column, first_neighbour_column = max(-dx, 0), max(dx, 0)
    return (
        (slice(0, row_count), slice(first_column, first_column + column_count)),
        (
            slice(dy, dy + row_count),
            slice(first_neighbour_column, first_neighbour_column + column_count),
        ),
    )
