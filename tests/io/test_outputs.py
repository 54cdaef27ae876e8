"""Output sets under concurrent writes and interruptions, and in a Git repository."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from predseg.errors import PredsegWarning
from predseg.io.outputs import Manifest, OutputSet, OverwriteError
from predseg.report import redraw


def write_files(directory, names, inputs, overwrite=False):
    """Write the text `inputs` to each of `names`, with a new `Manifest` as a command would."""
    with OutputSet(Manifest(directory), names[0], inputs, overwrite).stage() as staging_directory:
        for name in names:
            (staging_directory / name).write_text(inputs)


def test_concurrent_writers_keep_all_entries_and_only_one_gets_a_shared_name(tmp_path):
    def run_writer(inputs):
        write_files(tmp_path, [inputs], inputs)
        write_files(tmp_path, ["shared"], inputs)

    with ThreadPoolExecutor(8) as pool:
        futures = {inputs: pool.submit(run_writer, inputs) for inputs in "abcdefgh"}
    successful_inputs = [inputs for inputs, future in futures.items() if not future.exception()]
    assert successful_inputs == [(tmp_path / "shared").read_text()]
    for inputs in futures:
        assert not OutputSet(Manifest(tmp_path), inputs, inputs, False).find_conflicts([inputs])


def test_an_interrupted_commit_leaves_every_file_recognised(tmp_path, monkeypatch):
    write_files(tmp_path, ["a", "b"], "old")
    with (tmp_path / ".predseg.jsonl").open("a") as file:
        file.write('{"name": "partial li')
    original_replace = Path.replace

    def replace_only_a(source, target):
        if target.name != "a":
            raise KeyboardInterrupt
        original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_only_a)
    with pytest.raises(KeyboardInterrupt):
        write_files(tmp_path, ["a", "b"], "new", overwrite=True)
    for inputs, conflicting_name in ("new", "b"), ("old", "a"):
        outputs = OutputSet(Manifest(tmp_path), "a", inputs, False)
        assert outputs.find_conflicts(["a", "b"]) == [tmp_path / conflicting_name]


def test_redraw_replaces_committed_and_unedited_tables_but_not_edited_ones(tmp_path, monkeypatch):
    def run_redraw(text, **options):
        def write_table(part, source, directory, *_):
            directory.mkdir()
            (directory / table.name).write_text(text)

        monkeypatch.setattr(redraw, "write_report_part", write_table)
        redraw.redraw_reports(table.parent, **options)
        assert table.read_text() == text

    table = tmp_path / "results/table1.tex"
    table.parent.mkdir()
    table.write_text("committed")
    with pytest.raises(OverwriteError):  # neither Git nor a manifest has this content
        run_redraw("first")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "results"]:
        subprocess.run([*git, *arguments], cwd=tmp_path, check=True, capture_output=True)
    with pytest.warns(PredsegWarning, match=r"HEAD: table1\.tex"):
        run_redraw("first")
    run_redraw("second")

    table.write_text("edited")
    with pytest.raises(OverwriteError, match=r"table1\.tex.*--overwrite"):
        run_redraw("second")
    run_redraw("edited")  # equal content is not a conflict
    table.write_text("edited again")
    run_redraw("second", overwrite=True)
