"""Exceptions and warnings that are reported as one message, without a traceback."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

_MAX_LISTED_NAMES = 8


class PredsegError(Exception):
    """An expected failure, whose message states the cause and the remedy."""


class InputError(PredsegError, ValueError):
    """A file, directory or parameter is invalid."""


class ConvergenceError(PredsegError, ArithmeticError):
    """A solver or a training run did not converge."""


class PredsegWarning(UserWarning):
    """The result is correct for the input, but the input is probably not the intended one."""


def warn(message: str) -> None:
    """Issue a `PredsegWarning` that is attributed to the caller."""
    warnings.warn(message, PredsegWarning, stacklevel=2)


@contextmanager
def wrap_read_errors(file_name: object, expected_format: str) -> Iterator[None]:
    """Convert any exception in the block to an `InputError` that names `file_name`.

    Parsers raise arbitrary exception types for a corrupt file. `expected_format` is a noun phrase,
    such as "an image". A `PredsegError` propagates unchanged.
    """
    try:
        yield
    except PredsegError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{file_name} cannot be read as {expected_format}: {cause}") from error


def format_names(names: Collection[object]) -> str:
    """Join the first 8 of `names` with commas, and append the count of the remaining ones."""
    text = ", ".join(map(str, islice(names, _MAX_LISTED_NAMES)))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_warning(message: Warning | str, *_: object, **__: object) -> str:
    """Format a warning without its source line, as a replacement for `warnings.formatwarning`."""
    return f"Warning: {message}\n"
