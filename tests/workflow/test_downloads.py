"""A run that downloads its data from a local server."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest


@pytest.mark.reruns
def test_a_run_from_archives_keeps_its_keys_and_its_downloads(new_project, tmp_path):
    site = tmp_path / "site"
    shutil.copytree(new_project.data / "BSDS500", site / "BSR/BSDS500")
    shutil.make_archive(site / "BSDS500", "gztar", site, "BSR")
    shutil.make_archive(site / "val2017", "zip", new_project.data, "coco")
    new_project.data = None
    new_project.set_param("presets.tiny.grid.networks", ["pixel"])

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for path in site.glob("*.*"):
            url = f"http://127.0.0.1:{server.server_port}/{path.name}"
            checksum = f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}"
            size = path.stat().st_size
            line = f"ARCHIVES[{path.name.partition('.')[0]!r}] = Archive{url, size, checksum}"
            new_project.append_text("predseg/data/archives.py", line)
        planned_jobs = new_project.plan_jobs("export_scores")
        assert new_project.run_jobs("snakemake", "export_scores") == planned_jobs
        server.shutdown()
    assert not new_project.plan_jobs("export_scores")

    new_project.set_param("presets.tiny.data.photographs", "samples")
    new_project.run("snakemake", "clean", "--config", "confirm=yes")
    assert not list(new_project.get_job_directory().glob("crops/*"))
    assert len(list(new_project.get_job_directory().glob("download/*"))) == 2
