"""docs/adding-a-rule.md, followed as a contributor would."""

import json
import re

import pytest

from predseg.data.crop_file import open_crops
from predseg.errors import PredsegError
from tests.support import ROOT
from workflow.lib.plan.data import DataCatalogue
from workflow.lib.plan.jobs import DataInput, JobRegistry

PAGE = (ROOT / "docs/adding-a-rule.md").read_text()
# Each code block, by the path that ends the sentence before it.
CODE_BLOCKS = dict(re.findall(r"`(workflow/\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
SCRIPT_PATH = "workflow/scripts/count_values.py"
DATA = DataInput("0123456789ab", "data")


def apply_code_blocks(project):
    assert len(CODE_BLOCKS) == PAGE.count("```") // 2 == 3
    for path, code in CODE_BLOCKS.items():
        project.append_text(path, code)


def test_the_example_runs_as_one_job_and_leaves_the_others_valid(project):
    apply_code_blocks(project)
    [job] = project.run_jobs("snakemake", "histogram", "publish")
    assert job.startswith("count_values/crops.")
    counts = json.loads((project.get_job_directory(job) / "counts.json").read_text())
    [crops_path] = project.get_job_directory().glob("crops/*/crops.h5")
    assert len(counts) == 16 and sum(counts) == open_crops(crops_path).size
    assert (project.root / f"scratch/benchmarks/{job}.tsv").exists()


def test_a_mistyped_input_name_is_refused_before_any_job(new_project):
    apply_code_blocks(new_project)
    new_project.replace_text(SCRIPT_PATH, "job.input.crops", "job.input.corps")
    output = new_project.run("snakemake", "histogram", fails=True)
    [expected_message] = re.findall(r"^    (Error: .*)$", PAGE, re.MULTILINE)
    assert expected_message in output and "Traceback" not in output
    assert not new_project.list_jobs("*/")


@pytest.mark.parametrize(
    ("rule", "inputs", "settings", "message"),
    [
        ("calibrate", {"contour": DATA}, {"calibrate": {}}, r"input\.contours.*names: contour\."),
        ("calibrate", {"contours": DATA}, {"params": {}}, r"settings\.calibrate.*names: params\."),
        ("calibrate", {"contours": "a.h5"}, {"calibrate": {}}, "input contours .* the type str"),
        ("calibration", {}, {}, "Unknown rule calibration.*Valid names: .* calibrate,"),
    ],
)
def test_a_plan_entry_that_does_not_match_its_script_is_refused(rule, inputs, settings, message):
    with pytest.raises(PredsegError, match=message):
        JobRegistry().add(rule, "name", inputs=inputs, settings=settings)


def test_a_mistyped_data_set_is_refused():
    with pytest.raises(PredsegError, match=r"images/tset\. Valid names: images/test\."):
        DataCatalogue({"images/test": DATA})["images/tset"]


def test_an_inputs_name_job_and_file_are_in_the_key_and_its_path_is_not():
    jobs = JobRegistry()

    def compute_key(source, extensions=None):
        inputs = {"source": source, "extensions": extensions}
        return jobs.add("report", "name", inputs=inputs, settings={"part": "paper"}).key

    first, second = (jobs.add("scenes", "name", settings={"scenes": seed}) for seed in (0, 1))
    outputs = first.get_output("a"), first.get_output("b"), second.get_output("a")
    keys = [*map(compute_key, outputs), compute_key(None, outputs[0])]
    assert len(set(keys)) == len(keys)
    assert compute_key(DATA) == compute_key(DATA._replace(path="moved"))
