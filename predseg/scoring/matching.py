"""One-to-one matching of boundary pixels: maximum cardinality, then minimum total distance.

This is a maximum-weight bipartite matching between predicted and annotated pixels, in which an
edge weighs a large constant minus its length. Every pixel has a dual variable, its potential. The
matching is optimal when

1. no potential is negative, and no edge weighs more than the sum of its two potentials,
2. a matched edge weighs exactly the sum of its two potentials, and
3. the potential of an unmatched pixel is 0.

Few pixels change between consecutive thresholds, so each matching is warm-started from the last.
Reusing the potentials preserves conditions 1 and 2, and one shortest-path search for each pixel
that violates condition 3 restores optimality. The graph is implicit: a pixel's neighbours are read
from the bitmap of the other side.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from predseg.jit import kernel

_DISTANCE_SCALE = 2**20  # distances are fixed-point integers, so comparisons are exact
_MATCH_WEIGHT = 2**60  # exceeds any total distance
_INFINITY = 2**62  # the path length of a pixel that the search has not reached
_UNMATCHED = 0  # the index of a padding bit, so never that of a pixel
_ONE, _TOP_BIT = np.uint64(1), np.uint64(63)
_PIXEL_DTYPE = np.dtype(
    [("potential", "i8"), ("path_length", "i8"), ("mate", "i4"), ("parent", "i4")]
)
_unsigned = np.uint64  # Numba omits its negative-index check for an unsigned index

# Reference counting is disabled: Numba would update the count of every array on every call.
_kernel_without_refcounts = kernel(_nrt=False)
_inlined_kernel = kernel(_nrt=False, forceinline=True)


class _Disc(NamedTuple):
    """The offsets within the matching distance, laid out so that a few words can hold them all.

    Cells are numbered in row-major order, and cell n is bit `n % 64` of word `n // 64`. A run is
    the part of one row of the disc that falls into one word.
    """

    half_widths: np.ndarray  # [rows]
    offsets: np.ndarray  # [cells]: from the centre, in bits of the flattened bitmap
    distances: np.ndarray  # [cells]: from the centre, in pixels
    first_runs: np.ndarray  # [words + 1]: the index of each word's first run
    runs: np.ndarray  # [runs, 3]: the first cell's offset, its bit in the word, the run's bit mask


class _State(NamedTuple):
    """The solver's arrays. A pixel's index is the position of its bit in `present`."""

    present: np.ndarray  # the predicted bitmap, then the annotated one, flattened
    matched: np.ndarray  # the matched pixels, in the layout of `present`
    disc: _Disc
    weights: np.ndarray  # the edge weight for each cell of `disc`
    pixels: np.ndarray  # a `_PIXEL_DTYPE` record for each bit of `present`
    pending: np.ndarray  # the pixels that may violate condition 3
    reached: np.ndarray  # the pixels that the current search has reached
    queue: np.ndarray  # the reached pixels that it has not expanded yet


class Matcher:
    """Matches packed bitmaps of `shape` (rows, words) at distances up to `max_distance` pixels."""

    def __init__(self, shape: tuple[int, ...], max_distance: float) -> None:
        # Padding by the radius of the disc makes bounds checks in the kernels unnecessary.
        self._padding = (min(int(max_distance), shape[0]),) * 2, (0, int(max_distance) // 64)
        row_count, self._row_words = np.add(shape, np.sum(self._padding, 1)).tolist()
        disc = _build_disc(max_distance, shape[0], 64 * self._row_words)
        word_count = 2 * row_count * self._row_words
        self._state = _State(
            present=np.zeros(word_count, np.uint64),
            matched=np.zeros(word_count, np.uint64),
            disc=disc,
            weights=_MATCH_WEIGHT - np.rint(disc.distances * _DISTANCE_SCALE).astype(np.int64),
            pixels=np.empty(64 * word_count, _PIXEL_DTYPE),
            pending=np.empty(64 * word_count, np.int32),
            reached=np.empty(64 * word_count, np.int32),
            queue=np.empty(64 * word_count, np.int32),
        )

    def match(self, predictions: np.ndarray, annotation: np.ndarray) -> np.ndarray:
        """Return the pixels of each [N, rows, words] prediction that match `annotation`.

        This is fastest when consecutive predictions are similar.
        """
        (top, _), (row_count, row_words) = self._padding[0], annotation.shape
        padded = np.zeros((len(predictions), row_count + 2 * top, self._row_words), np.uint64)
        unpadded = padded[:, top : top + row_count, :row_words]
        # Most predicted pixels have no annotated pixel in range, and are dropped before the search.
        np.bitwise_and(predictions, _dilate(annotation, self._state.disc.half_widths), out=unpadded)
        flattened = padded.reshape(len(padded), -1)
        _match_stack(self._state, flattened, np.pad(annotation, self._padding).ravel())
        return unpadded

    def find_pairs(self, prediction: np.ndarray, annotation: np.ndarray) -> np.ndarray:
        """Return the matched pairs as [pairs, 2, 2]: the predicted, then the annotated (y, x)."""
        self.match(prediction[None], annotation)
        matched = np.split(self._state.matched, 2)[0]
        predicted = np.flatnonzero(np.unpackbits(matched.view(np.uint8), bitorder="little"))
        annotated = self._state.pixels["mate"][predicted] - 64 * len(matched)
        y, x = np.divmod(np.stack([predicted, annotated], axis=1), 64 * self._row_words)
        return np.stack([y - 1 - self._padding[0][0], x - 64], axis=2)


@lru_cache(maxsize=4)
def _build_disc(max_distance: float, row_count: int, row_bits: int) -> _Disc:
    """Return the disc of radius `max_distance` for a bitmap of `row_count` × `row_bits` bits."""
    half_width, half_height = int(max_distance), min(int(max_distance), row_count)
    dy, dx = np.ogrid[-half_height : half_height + 1, -half_width : half_width + 1]
    inside = np.hypot(dy, dx) <= max_distance
    offsets, cells = (dy * row_bits + dx)[inside], np.arange(inside.sum())
    run_starts = np.flatnonzero((np.diff(offsets, prepend=offsets[0]) != 1) | (cells % 64 == 0))
    run_lengths = np.diff(run_starts, append=len(cells)).astype(np.uint64)
    run_masks = ~np.uint64(0) >> (np.uint64(64) - run_lengths)
    return _Disc(
        half_widths=inside.sum(1) // 2,
        offsets=offsets,
        distances=np.hypot(dy, dx)[inside],
        first_runs=np.append(np.flatnonzero(run_starts % 64 == 0), len(run_starts)),
        runs=np.column_stack([offsets[run_starts], run_starts % 64, run_masks.view(np.int64)]),
    )


@kernel()
def _dilate(bitmap: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
    """Dilate `bitmap` by the disc whose rows have the given `half_widths`."""
    height, radius = len(bitmap), len(half_widths) // 2
    dilated, widened = np.zeros_like(bitmap), bitmap.copy()
    for half_width in range(half_widths.max() + 1):
        for dy in range(-radius, radius + 1):
            if half_widths[radius + dy] == half_width:
                shifted = widened[max(-dy, 0) : height + min(-dy, 0)]
                dilated[max(dy, 0) : height + min(dy, 0)] |= shifted
        left, middle, right = widened[:, :-2], widened[:, 1:-1], widened[:, 2:]
        middle |= middle << _ONE | middle >> _ONE | left >> _TOP_BIT | right << _TOP_BIT
    return dilated


@_kernel_without_refcounts
def _match_stack(state: _State, predictions: np.ndarray, annotation: np.ndarray) -> None:
    """Match each row of `predictions` with `annotation`, and clear its unmatched pixels."""
    word_count = len(annotation)
    state.present[:] = 0
    state.matched[:] = 0
    _update_side(state, word_count, annotation)
    for index in range(len(predictions)):
        for pending_index in range(_update_side(state, 0, predictions[index])):
            pixel = state.pending[pending_index]
            if state.pixels[pixel].mate == _UNMATCHED and state.pixels[pixel].potential > 0:
                _augment_from(state, pixel)
        for word in range(word_count):
            predictions[index, word] = state.matched[word]


@_kernel_without_refcounts
def _update_side(state: _State, first_word: int, bitmap: np.ndarray) -> int:
    """Set the side that starts at `first_word` to `bitmap`, and return the pending pixel count.

    The pending pixels are the added ones and the former mates of the removed ones.
    """
    pending_count = 0
    for word in range(first_word, first_word + len(bitmap)):
        previous = state.present[word]
        changed = previous ^ bitmap[word - first_word]
        state.present[word] ^= changed
        while changed:
            bit = trailing_zeros(changed)
            changed &= changed - _ONE
            pixel = word * 64 + np.int64(bit)
            record = state.pixels[pixel]
            if not previous >> bit & _ONE:
                record.mate, record.path_length = _UNMATCHED, _INFINITY
                record.potential = _compute_min_potential(state, pixel)
                state.pending[pending_count] = pixel
                pending_count += 1
            elif record.mate != _UNMATCHED:
                state.pending[pending_count] = record.mate
                pending_count += 1
                _set_mate(state, record.mate, _UNMATCHED)
                _set_mate(state, pixel, _UNMATCHED)
    return pending_count


@_kernel_without_refcounts
def _compute_min_potential(state: _State, pixel: int) -> int:
    """Return the lowest potential with which `pixel` meets condition 1."""
    potential, centre = 0, _get_opposite_index(state, pixel)
    for word in range(len(state.disc.first_runs) - 1):
        bits = _gather_disc_word(state, centre, word)
        while bits:
            cell = _unsigned(64 * word + np.int64(trailing_zeros(bits)))
            bits &= bits - _ONE
            neighbour = _unsigned(centre + state.disc.offsets[cell])
            potential = max(potential, state.weights[cell] - state.pixels[neighbour].potential)
    return potential


@_inlined_kernel
def _get_opposite_index(state: _State, pixel: int) -> int:
    """Return the index of the same (y, x) on the other side of the bipartite graph."""
    side_bits = 32 * len(state.present)
    return pixel + side_bits if pixel < side_bits else pixel - side_bits


@_inlined_kernel
def _gather_disc_word(state: _State, centre: int, word: int) -> np.uint64:
    """Return the present pixels in one `word` of the disc around `centre`.

    The loop body is branchless, which avoids mispredictions.
    """
    present, runs, first_runs = state.present, state.disc.runs, state.disc.first_runs
    bits = np.uint64(0)
    for run in range(_unsigned(first_runs[word]), _unsigned(first_runs[word + 1])):
        start = centre + runs[run, 0]
        index, shift = _unsigned(start >> 6), np.uint64(start & 63)
        window = present[index] >> shift | present[index + _ONE] << _ONE << (_TOP_BIT - shift)
        bits |= (window & np.uint64(runs[run, 2])) << np.uint64(runs[run, 1])
    return bits


@_kernel_without_refcounts
def _augment_from(state: _State, root: int) -> None:
    """Restore condition 3 at `root` by Dijkstra's algorithm over alternating paths.

    The shortest path ends at an unmatched pixel of the other side, or at a pixel of the root's
    side that becomes unmatched because its potential reaches 0.
    """
    pixels, reached, queue = state.pixels, state.reached, state.queue
    best_length, end = pixels[root].potential, root
    pixel, path_length = root, 0
    reached_count = queue_size = 0
    while True:
        base_length = path_length + pixels[pixel].potential
        if base_length < best_length:
            best_length, end = base_length, pixel
        centre = _get_opposite_index(state, pixel)
        for word in range(len(state.disc.first_runs) - 1):
            bits = _gather_disc_word(state, centre, word)
            while bits:
                cell = _unsigned(64 * word + np.int64(trailing_zeros(bits)))
                bits &= bits - _ONE
                neighbour = centre + state.disc.offsets[cell]
                record = pixels[_unsigned(neighbour)]
                new_length = base_length + record.potential - state.weights[cell]
                if new_length >= min(best_length, record.path_length):
                    continue
                record.parent = pixel
                if record.mate == _UNMATCHED:
                    best_length, end = new_length, neighbour
                    continue
                reached[_unsigned(reached_count)] = queue[_unsigned(queue_size)] = neighbour
                is_new = record.path_length == _INFINITY
                reached_count, queue_size = reached_count + is_new, queue_size + is_new
                record.path_length = new_length
        # Along a thin contour the queue has only a few pixels, so a scan is faster than a heap.
        nearest, path_length = -1, best_length
        for index in range(queue_size):
            candidate_length = pixels[_unsigned(queue[index])].path_length
            if candidate_length < path_length:
                nearest, path_length = index, candidate_length
        if nearest < 0:
            break
        pixel = pixels[queue[nearest]].mate
        queue_size -= 1
        queue[nearest] = queue[queue_size]

    pixels[root].potential -= best_length
    for index in range(reached_count):
        record = pixels[reached[index]]
        increase = max(best_length - record.path_length, 0)
        record.potential += increase
        pixels[record.mate].potential -= increase
        record.path_length = _INFINITY
    if end != root:
        _flip_path(state, end)


@_kernel_without_refcounts
def _flip_path(state: _State, end: int) -> None:
    """Swap matched and unmatched edges along the alternating path from `end` back to its root."""
    if state.pixels[end].mate != _UNMATCHED:
        released, end = end, state.pixels[end].mate
        _set_mate(state, released, _UNMATCHED)
    while end != _UNMATCHED:
        parent = state.pixels[end].parent
        previous_mate = state.pixels[parent].mate
        _set_mate(state, end, parent)
        _set_mate(state, parent, end)
        end = previous_mate


@_kernel_without_refcounts
def _set_mate(state: _State, pixel: int, mate: int) -> None:
    state.pixels[pixel].mate = mate
    bit = _ONE << np.uint64(pixel & 63)
    word = state.matched[pixel >> 6]
    state.matched[pixel >> 6] = word & ~bit if mate == _UNMATCHED else word | bit
