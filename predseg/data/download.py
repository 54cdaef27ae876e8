"""Resumable, verified downloads. An invalid response never discards the bytes already received."""

import gzip
import hashlib
import io
import re
import sys
import tarfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

from predseg.data.archives import Archive
from predseg.errors import InputError

_RETRY_DELAYS = 1, 2, 4, 8, 16, 32  # seconds, after consecutive attempts without progress
_MAX_RETRY_AFTER = 300  # seconds; the limit on a server's Retry-After header
_NON_RETRYABLE_STATUSES = 401, 403, 404, 407, 410
_CHUNK_SIZE = 2**16
_GZIP_MAGIC = b"\x1f\x8b\x08"


class _InvalidResponseError(requests.RequestException):
    """The response does not contain the requested bytes of the archive."""


def download_archive(archive: Archive, output_directory: Path) -> Path:
    """Download and verify `archive`, and return its path. A partial file is resumed."""
    path = output_directory / archive.name
    path.touch()
    failure_count = 0
    while (offset := path.stat().st_size) < archive.size:
        try:
            _download_from_offset(archive, path, offset)
        except requests.RequestException as error:
            failure_count = 0 if path.stat().st_size > offset else failure_count + 1
            if failure_count:
                _wait_before_retry(archive, path, error, failure_count)
    _verify_archive(archive, path)
    return path


def extract_archive(path: Path, output_directory: Path) -> None:
    """Extract the tar file `path` into `output_directory`, and reject members outside it."""
    try:
        with tarfile.open(path) as archive:
            archive.extractall(output_directory, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{path.name} cannot be extracted: {error}") from error


def _download_from_offset(archive: Archive, path: Path, offset: int) -> None:
    """Request the bytes of `archive` from `offset` to the end, and append them to `path`."""
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
    with requests.get(archive.url, headers=headers, stream=True, timeout=60) as response:
        response.raise_for_status()
        start = _parse_body_offset(response, archive.size, offset)
        progress_bar = tqdm(
            desc=path.name, initial=start, total=archive.size, unit="B", unit_scale=True
        )
        with path.open("r+b") as file, progress_bar:
            file.seek(start)
            for chunk in _iter_chunks(response, archive, start):
                if file.tell() + len(chunk) > archive.size:
                    raise _InvalidResponseError(f"the response exceeds {archive.size} bytes")
                # A server without support for ranges sends the stored bytes again.
                stored_bytes = file.read(len(chunk))
                if not chunk.startswith(stored_bytes):
                    raise _InvalidResponseError(f"the response differs from the bytes in {path}")
                file.write(chunk[len(stored_bytes) :])
                progress_bar.update(len(chunk))
            if file.tell() < archive.size:
                raise _InvalidResponseError(
                    f"the response ended at byte {file.tell()} of {archive.size}"
                )


def _parse_body_offset(response: requests.Response, size: int, requested_offset: int) -> int:
    """Validate the headers of `response`, and return the archive offset where its body starts."""
    headers = response.headers
    if "html" in headers.get("Content-Type", ""):
        raise _InvalidResponseError("the response is a web page, possibly from a proxy")
    if response.status_code == requests.codes.partial_content:
        content_range = headers.get("Content-Range", "")
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", content_range)
        if not match or int(match[1]) > requested_offset:
            raise _InvalidResponseError(
                f"Content-Range {content_range!r} does not include offset {requested_offset}"
            )
        start, total_size = int(match[1]), match[2]
    else:
        start, total_size = 0, headers.get("Content-Length", "*")
    if total_size not in (str(size), "*"):
        raise _InvalidResponseError(f"the remote file has {total_size} bytes, expected {size}")
    if total_size == "*" and headers.get("Content-Type", "").startswith("text/"):
        raise _InvalidResponseError("the response is text, possibly from a proxy")
    return start


def _iter_chunks(response: requests.Response, archive: Archive, start: int) -> Iterator[bytes]:
    """Yield the archive's bytes from offset `start`.

    `response.iter_content` is unsuitable: it decompresses a .tgz that the server only labels
    with `Content-Encoding: gzip`.
    """
    encoding = response.headers.get("Content-Encoding", "").lower()
    has_exact_length = response.headers.get("Content-Length") == str(archive.size - start)
    response.raw.auto_close = False  # required by io.BufferedReader
    raw_body = io.BufferedReader(response.raw, _CHUNK_SIZE)
    body: io.BufferedIOBase = raw_body
    try:
        if encoding not in ("", "identity") and not has_exact_length:
            if encoding not in ("gzip", "x-gzip"):
                raise _InvalidResponseError(f"Content-Encoding {encoding!r} is not supported")
            if not archive.name.endswith("gz") or _has_extra_gzip_layer(raw_body.peek(), start):
                body = gzip.GzipFile(fileobj=raw_body)
        while chunk := body.read1(_CHUNK_SIZE):
            yield chunk
    except (urllib3.exceptions.HTTPError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _InvalidResponseError(
            f"reading the response raised {type(error).__name__}"
        ) from error


def _has_extra_gzip_layer(prefix: bytes, start: int) -> bool:
    """Return whether the body of a gzip file, from offset `start`, was compressed in transit.

    A `prefix` that is too short to decide counts as compressed, so it is never stored verbatim.
    """
    if not _GZIP_MAGIC.startswith(prefix[: len(_GZIP_MAGIC)]):
        return False
    decoder = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    return start > 0 or _GZIP_MAGIC.startswith(decoder.decompress(prefix, len(_GZIP_MAGIC)))


def _wait_before_retry(
    archive: Archive, path: Path, error: requests.RequestException, failure_count: int
) -> None:
    """Sleep with exponential backoff, or raise `InputError` if `error` must not be retried."""
    response = error.response
    if response is not None:
        cause = f"{response.status_code} {response.reason}"
    else:  # the message of a connection error may contain a proxy's password
        cause = str(error) if isinstance(error, _InvalidResponseError) else type(error).__name__
    is_permanent = response is not None and response.status_code in _NON_RETRYABLE_STATUSES
    if is_permanent or failure_count > len(_RETRY_DELAYS):
        raise InputError(
            f"Cannot download {archive.url} ({cause}). {path.stat().st_size} of {archive.size} "
            "bytes are kept. Run again to resume, or set PREDSEG_DATA to a directory that "
            "contains BSDS500/ and coco/."
        ) from error
    retry_after = "" if response is None else response.headers.get("Retry-After", "")
    requested_delay = min(int(retry_after), _MAX_RETRY_AFTER) if retry_after.isdecimal() else 0
    delay = max(_RETRY_DELAYS[failure_count - 1], requested_delay)
    print(f"{archive.name}: {cause}. Retrying in {delay} s.", file=sys.stderr)
    time.sleep(delay)


def _verify_archive(archive: Archive, path: Path) -> None:
    """Delete `path` and raise `InputError` if its size or checksum differs from `archive`."""
    expected, actual = f"{archive.size} bytes", f"{path.stat().st_size} bytes"
    if archive.checksum and actual == expected:
        expected, algorithm = archive.checksum, archive.checksum.partition(":")[0]
        with path.open("rb") as file:
            actual = f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"
    if actual != expected:
        path.unlink()
        raise InputError(
            f"{archive.name} from {archive.url} failed verification: expected {expected}, "
            f"got {actual}. The file was deleted; run again to repeat the download."
        )
