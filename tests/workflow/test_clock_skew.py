"""Files that are dated in the future or the past, as nodes with different clocks write them."""

import os
import shutil
import time
from collections import Counter

import pytest

SKEW_SECONDS = 180


def shift_mtimes(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() + seconds,) * 2)


def test_skewed_outputs_cause_no_rerun(project):
    shutil.rmtree(
        project.root / ".snakemake"
    )  # Snakemake ignores the date of a file with a known checksum
    shift_mtimes(project.get_job_directory().glob("train/*/*"), SKEW_SECONDS)
    shift_mtimes(project.get_job_directory().glob("score/*/*"), -3600)
    assert not project.plan_jobs()


@pytest.mark.reruns
def test_a_job_succeeds_with_future_dated_data(new_project):
    shift_mtimes(new_project.data.rglob("*"), SKEW_SECONDS)
    [job] = new_project.run_jobs("snakemake", "--until", "crops")
    assert new_project.is_finished(job)


@pytest.mark.reruns
def test_a_job_forced_on_a_node_with_a_slow_clock_invalidates_only_downstream_jobs(project):
    shutil.rmtree(project.root / ".snakemake")
    shift_mtimes(project.get_job_directory().glob("globalize/*/*"), SKEW_SECONDS)
    slow_clock = "import time\ntime.time = lambda now=time.time: now() - 86400"
    project.append_text("workflow/lib/lifecycle.py", slow_clock)
    job = project.list_jobs("calibrate/")[0]
    target = (project.get_job_directory(job) / "calibration.json").relative_to(project.root)
    assert project.run_jobs("snakemake", "--force", target) == {job}
    stale_counts = Counter(job_id.partition("/")[0] for job_id in project.plan_jobs())
    assert stale_counts["select"] == 1 and not {"train", "calibrate"} & stale_counts.keys()

    project.run("snakemake", "--touch")
    assert not project.plan_jobs()


@pytest.mark.reruns
def test_a_future_dated_file_in_results_is_refreshed(project):
    table = project.root / "results/tiny/table1.md"
    expected = table.read_text()
    table.write_text("stale")
    project.commit()
    shift_mtimes([table], SKEW_SECONDS)
    project.run("snakemake", "results/tiny/table1.md")
    assert table.read_text() == expected
