import gzip
import hashlib
import io
import random
import tarfile
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from predseg.data.archives import Archive
from predseg.data.download import download_archive, extract_archive
from predseg.errors import InputError

BODY = random.Random(0).randbytes(2**18)
SIZE, CHECKSUM = len(BODY), f"sha256:{hashlib.sha256(BODY).hexdigest()}"
TGZ = gzip.compress(BODY)
LOGIN_PAGE = b"<html>Please log in</html>"


def make_range_headers(start, stop=SIZE, total=SIZE):
    return {"Content-Range": f"bytes {start}-{stop - 1}/{total}", "Content-Length": stop - start}


# Each function maps the requested offset to a status code, headers and a body.
RESPONSES = {
    "valid": lambda start: (206, make_range_headers(start), BODY[start:]),
    "range ignored": lambda _: (200, {"Content-Length": SIZE}, BODY),
    "truncated": lambda start: (206, make_range_headers(start), BODY[start:][: 2**16 + 5]),
    "short range": lambda start: (206, make_range_headers(start, start + 99), BODY[start:][:99]),
    "truncated, range ignored": lambda _: (200, {"Content-Length": SIZE}, BODY[:99]),
    "truncated, no length": lambda _: (200, {}, BODY[:99]),
    "earlier range": lambda _: (206, make_range_headers(0, 50), BODY[:50]),
    "later range": lambda start: (206, make_range_headers(start + 9), BODY[start + 9 :]),
    "wrong size": lambda start: (
        206,
        make_range_headers(start, total=SIZE + 1),
        bytes(SIZE - start),
    ),
    "html": lambda _: (200, {"Content-Type": "text/html"}, LOGIN_PAGE),
    "html, no content type": lambda _: (200, {"Content-Length": len(LOGIN_PAGE)}, LOGIN_PAGE),
    "range not satisfiable": lambda _: (416, {}, b""),
    "service unavailable": lambda _: (503, {}, b""),
    "too many requests": lambda _: (429, {"Retry-After": 40}, b""),
    "not found": lambda _: (404, {}, b""),
}


class Handler(BaseHTTPRequestHandler):
    """Sends the responses that `server.response_names` names, and then valid ones."""

    def do_GET(self):
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        self.server.requested_offsets.append(start)
        status, headers, body = RESPONSES[next(self.server.response_names, "valid")](start)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch):
    """Yield a local server for `server.archive`. Retry delays are recorded, not slept."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.response_names, server.requested_offsets, server.delays = iter([]), [], []
        server.archive = Archive(f"http://127.0.0.1:{server.server_port}/a.zip", SIZE, CHECKSUM)
        monkeypatch.setattr("predseg.data.download.time.sleep", server.delays.append)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("offset", [0, 100_000])
@pytest.mark.parametrize("response", sorted(RESPONSES.keys() - {"not found"}))
def test_received_bytes_are_kept_after_any_response(response, offset, server, tmp_path):
    server.response_names = iter([response, response])
    (tmp_path / "a.zip").write_bytes(BODY[:offset])
    assert download_archive(server.archive, tmp_path).read_bytes() == BODY
    assert server.requested_offsets[0] == offset
    assert server.requested_offsets == sorted(server.requested_offsets)


def test_complete_file_is_not_requested_again(server, tmp_path):
    (tmp_path / "a.zip").write_bytes(BODY)
    assert download_archive(server.archive, tmp_path).read_bytes() == BODY
    assert not server.requested_offsets


@pytest.mark.parametrize(
    ("response", "expected_delays", "cause"),
    [
        ("service unavailable", [1, 2, 4, 8, 16, 32], "503"),
        ("too many requests", [40] * 6, "429"),
        ("html", [1, 2, 4, 8, 16, 32], "web page"),
        ("not found", [], "404"),
    ],
)
def test_persistent_failure_raises_after_backoff_and_keeps_the_partial_file(
    response, expected_delays, cause, server, tmp_path
):
    server.response_names = iter([response] * 99)
    (tmp_path / "a.zip").write_bytes(BODY[:-1])
    with pytest.raises(InputError, match=f"{cause}.*PREDSEG_DATA"):
        download_archive(server.archive, tmp_path)
    assert server.delays == expected_delays
    assert (tmp_path / "a.zip").read_bytes() == BODY[:-1]


def test_checksum_mismatch_raises_and_deletes_the_file(server, tmp_path):
    with pytest.raises(InputError, match=r"a\.zip .* expected md5:00"):
        download_archive(server.archive._replace(checksum="md5:00"), tmp_path)
    assert not (tmp_path / "a.zip").exists()


def test_connection_error_suggests_local_data(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="PREDSEG_DATA"):
        download_archive(server.archive, tmp_path)


@pytest.fixture
def serve_encoded(server, monkeypatch):
    """Return a function that serves `content` with a Content-Encoding and returns its Archive."""

    def serve_content(
        name,
        content,
        encoding,
        compress=bytes,
        supports_ranges=True,
        has_length=True,
        max_bytes=None,
    ):
        def build_response(start):
            start, size = start if supports_ranges else 0, len(content)
            body = compress(content[start:])
            headers = {"Content-Encoding": encoding}
            if supports_ranges:
                headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
            if has_length:
                headers["Content-Length"] = len(body)
            return 206 if supports_ranges else 200, headers, body[:max_bytes]

        monkeypatch.setitem(RESPONSES, "valid", build_response)
        # Without a checksum, so that only the transfer can keep the file intact.
        return Archive(f"http://127.0.0.1:{server.server_port}/{name}", len(content))

    return serve_content


@pytest.mark.parametrize("offset", [0, 100_000])
@pytest.mark.parametrize("has_length", [False, True])
@pytest.mark.parametrize("supports_ranges", [False, True])
@pytest.mark.parametrize("encoding", ["gzip", "x-gzip"])
def test_tgz_labelled_as_gzip_is_stored_verbatim(
    encoding, supports_ranges, has_length, offset, serve_encoded, server, tmp_path
):
    archive = serve_encoded(
        "a.tgz", TGZ, encoding, supports_ranges=supports_ranges, has_length=has_length
    )
    (tmp_path / "a.tgz").write_bytes(TGZ[:offset])
    assert download_archive(archive, tmp_path).read_bytes() == TGZ
    assert server.requested_offsets == [offset]


def test_labelled_tgz_resumes_after_truncated_responses(serve_encoded, server, tmp_path):
    archive = serve_encoded("a.tgz", TGZ, "X-Gzip", max_bytes=100_000)
    assert download_archive(archive, tmp_path).read_bytes() == TGZ
    assert len(server.requested_offsets) > 2
    assert not server.delays


def test_unknown_encoding_with_the_exact_length_is_stored_verbatim(serve_encoded, tmp_path):
    assert download_archive(serve_encoded("a.zip", BODY, "UTF-8"), tmp_path).read_bytes() == BODY


@pytest.mark.parametrize("offset", [0, 100_000])
@pytest.mark.parametrize("supports_ranges", [False, True])
@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
def test_gzip_compression_in_transit_is_decoded(
    name, supports_ranges, offset, serve_encoded, tmp_path
):
    content = TGZ if name == "a.tgz" else BODY
    archive = serve_encoded(name, content, "gzip", gzip.compress, supports_ranges, has_length=False)
    (tmp_path / name).write_bytes(content[:offset])
    assert download_archive(archive, tmp_path).read_bytes() == content


@pytest.mark.parametrize("offset", [0, 100_000])
@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "gzip", "compress": gzip.compress, "supports_ranges": False},
        {"encoding": "gzip", "compress": gzip.compress, "has_length": False, "max_bytes": 1},
        {"encoding": "gzip", "compress": gzip.compress, "has_length": False, "max_bytes": 12},
        {"encoding": "gzip", "compress": lambda body: gzip.compress(b"")[:10] + b"\xff" * 99},
        {"encoding": "gzip, gzip", "compress": gzip.compress},
        {"encoding": "compress", "compress": zlib.compress},
    ],
    ids=["compressed length", "truncated magic", "header only", "invalid", "nested", "unsupported"],
)
def test_rejected_encoded_response_writes_nothing(options, offset, serve_encoded, tmp_path):
    (tmp_path / "a.tgz").write_bytes(TGZ[:offset])
    with pytest.raises(InputError, match="Cannot download"):
        download_archive(serve_encoded("a.tgz", TGZ, **options), tmp_path)
    assert (tmp_path / "a.tgz").read_bytes() == TGZ[:offset]


@pytest.mark.parametrize("via_symlink", [False, True])
def test_extraction_rejects_members_outside_the_output_directory(via_symlink, tmp_path):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        if via_symlink:
            archive.addfile(link)
        archive.addfile(
            tarfile.TarInfo("up/escaped" if via_symlink else "../escaped"), io.BytesIO()
        )
    with pytest.raises(InputError, match="cannot be extracted"):
        extract_archive(tmp_path / "a.tgz", tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
