"""Just-in-time compilation of inner loops with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(**options)` for a function that releases the GIL.

    The machine code is cached on disk if a cache directory is writable.
    """

    def decorate_function(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, nogil=True, **options)
        except RuntimeError:  # neither the package directory nor HOME is writable
            return njit(function, nogil=True, **options)

    return decorate_function
