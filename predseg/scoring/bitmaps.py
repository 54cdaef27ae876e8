"""Packed binary images (one bit per pixel), and morphological thinning on them.

Pixel (y, x) is bit `x % 64` of word `[y + 1, x // 64 + 1]`. The bitmap is padded with one zero
word on every side, so that the kernels need no bounds checks.
"""

import numpy as np

from predseg.jit import kernel

_ONE, _TOP_BIT = np.uint64(1), np.uint64(63)


def pack(mask: np.ndarray) -> np.ndarray:
    """Pack the [H, W] boolean `mask` into a [H + 2, ceil(W / 64) + 2] uint64 bitmap."""
    height, width = mask.shape
    bitmap = np.zeros((height + 2, -(-width // 64) + 2), "<u8")
    packed_bytes = np.packbits(mask, axis=1, bitorder="little")
    bitmap.view(np.uint8)[1:-1, 8 : 8 + packed_bytes.shape[1]] = packed_bytes
    return bitmap


def unpack(bitmap: np.ndarray, width: int) -> np.ndarray:
    """Return the [H, `width`] boolean mask that `bitmap` encodes."""
    packed_bytes = bitmap[1:-1, 1:].view(np.uint8)
    return np.unpackbits(packed_bytes, axis=1, count=width, bitorder="little").view(bool)


def count_pixels(bitmaps: np.ndarray) -> np.ndarray:
    """Return the number of set pixels in each of the [..., rows, words] `bitmaps`."""
    return np.bitwise_count(bitmaps).sum((-2, -1), dtype=np.int64)


@kernel()
def thin(bitmap: np.ndarray) -> np.ndarray:
    """Thin `bitmap` in place until convergence, and return it.

    This is Guo and Hall's algorithm with two subiterations, applied to 64 pixels at a time. The
    result equals that of `skimage.morphology.thin`.
    """
    height, row_words = bitmap.shape
    words = bitmap.reshape(-1)
    removable = np.zeros(row_words * height, np.uint64)
    # A row can change only in the two subiterations after a change in it or in an adjacent row.
    active_until = np.full(height, 1)
    subiteration = 0
    while subiteration <= active_until.max():
        start_row = 1
        while start_row < height - 1:
            stop_row = start_row
            while stop_row < height - 1 and active_until[stop_row] >= subiteration:
                stop_row += 1
            if stop_row > start_row:
                start, stop = start_row * row_words, stop_row * row_words
                _find_removable(words, row_words, start, stop, subiteration % 2 == 0, removable)
            for row in range(start_row, stop_row):
                removed = np.uint64(0)
                for index in range(row * row_words + 1, (row + 1) * row_words - 1):
                    removed |= removable[index]
                    words[index] ^= removable[index]
                if removed:
                    active_until[row - 1 : row + 2] = subiteration + 2
            start_row = stop_row + 1
        subiteration += 1
    return bitmap


@kernel()
def _find_removable(
    words: np.ndarray,
    row_words: int,
    start: int,
    stop: int,
    is_first_subiteration: bool,
    removable: np.ndarray,
) -> None:
    """Write to `removable` the pixels of `words[start:stop]` that this subiteration deletes.

    These meet conditions G1–G3 of Lam, Lee and Suen (1992, p. 879), whose notation is used: x1 is
    the east neighbour, and x2 to x8 follow anticlockwise.
    """
    above, middle, below = words[start - row_words :], words[start:], words[start + row_words :]
    result = removable[start + 1 :]
    for i in range(stop - start - 2):
        x3, centre, x7 = above[i + 1], middle[i + 1], below[i + 1]
        x2 = x3 >> _ONE | above[i + 2] << _TOP_BIT
        x4 = x3 << _ONE | above[i] >> _TOP_BIT
        x1 = centre >> _ONE | middle[i + 2] << _TOP_BIT
        x5 = centre << _ONE | middle[i] >> _TOP_BIT
        x8 = x7 >> _ONE | below[i + 2] << _TOP_BIT
        x6 = x7 << _ONE | below[i] >> _TOP_BIT
        any_b, two_b, _ = _count_set_bits(
            ~x1 & (x2 | x3), ~x3 & (x4 | x5), ~x5 & (x6 | x7), ~x7 & (x8 | x1)
        )
        _, two_n1, four_n1 = _count_set_bits(x1 | x2, x3 | x4, x5 | x6, x7 | x8)
        _, two_n2, four_n2 = _count_set_bits(x2 | x3, x4 | x5, x6 | x7, x8 | x1)
        meets_g1 = any_b & ~two_b  # the crossing number is 1
        meets_g2 = two_n1 & two_n2 & ~(four_n1 & four_n2)  # 2 <= min(n1, n2) <= 3
        violates_g3 = (x2 | x3 | ~x8) & x1 if is_first_subiteration else (x6 | x7 | ~x4) & x5
        result[i] = centre & meets_g1 & meets_g2 & ~violates_g3


@kernel()
def _count_set_bits(a: int, b: int, c: int, d: int) -> tuple[int, int, int]:
    """Return masks of the bits that are set in at least one, at least two, and all four words."""
    return a | b | c | d, a & b | c & d | (a | b) & (c | d), a & b & c & d
