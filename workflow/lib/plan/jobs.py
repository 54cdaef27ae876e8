"""Jobs, their inputs and their cache keys.

A job's key hashes its settings, its numerical code and the keys of its inputs, and is part of its
directory's name. A stale result is therefore a missing file, and reverting a change finds the old
file again.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from predseg.errors import InputError, PredsegError
from workflow.lib.cache.code_hash import ROOT, hash_json, hash_rule_code
from workflow.lib.cache.rule_code import list_required_names, list_script_rules
from workflow.lib.paths import JOBS_DIRECTORY


class DataInput(NamedTuple):
    """A data set or file that is identified by `key` alone, never by its path or timestamp."""

    key: str
    path: str
    # For external data, the argument of `hash_data` that gives `key`. If it is "code", `path` is
    # a custom class's `file.py:Class`.
    kind: str | None = None


class JobOutput(NamedTuple):
    """A file or directory that `job` writes. Its consumers rerun whenever `job` has run again."""

    job: Job
    file_name: str

    @property
    def key(self) -> str:
        return f"{self.job.key}/{self.file_name}"

    @property
    def path(self) -> str:
        return str(self.job.directory / self.file_name)


type CodeInputs = dict[str, DataInput]  # custom classes by component id, such as `loss/infonce`
# The value of a named input. None is an optional input that is absent.
type Input = JobOutput | DataInput | list[JobOutput] | list[DataInput] | CodeInputs | None


class JobResources(NamedTuple):
    """The device and resources that a job requests. They are not part of its key."""

    device: str = "cpu"
    threads: int = 1
    mem_mb: int = 4000
    minutes: int = 120


DEFAULT_RESOURCES = JobResources()


class Job(NamedTuple):
    """One execution of a rule. `JobRegistry.add` creates it, and describes the fields."""

    rule: str
    name: str
    key: str
    inputs: Mapping[str, Input]
    settings: Mapping[str, Any]
    resources: JobResources
    registry_entries: tuple[str, ...]

    @property
    def directory(self) -> Path:
        return JOBS_DIRECTORY / self.rule / f"{self.name}.{self.key}"

    def get_output(self, file_name: str) -> JobOutput:
        """Return the output `<job>/<file_name>` of this job's rule, as an input for another job."""
        return JobOutput(self, file_name)

    def get_data_output(self, file_name: str) -> DataInput:
        """Return an output as a data set, whose consumers do not rerun just because it is newer."""
        return DataInput(hash_json([self.key, file_name]), str(self.directory / file_name))

    def list_job_inputs(self, input_name: str) -> list[JobOutput]:
        """Return the files of the input `input_name` that other jobs write, except data sets."""
        items = _list_items(self.inputs[input_name])
        return [item for item in items if isinstance(item, JobOutput)]

    def get_input_job(self, input_name: str) -> Job:
        """Return the job that writes the single file of the input `input_name`."""
        [output] = self.list_job_inputs(input_name)
        return output.job

    def list_dependencies(self) -> Iterator[Job]:
        """Yield the job that writes each input file, except data sets."""
        for input_name in self.inputs:
            yield from (output.job for output in self.list_job_inputs(input_name))

    def list_hashed_data(self) -> list[DataInput]:
        """Return the inputs whose keys are hashes of external data, which can change later."""
        items = (item for value in self.inputs.values() for item in _list_items(value))
        return [item for item in items if isinstance(item, DataInput) and item.kind]

    def get_file_inputs(self) -> dict[str, Input]:
        """Return the inputs that Snakemake tracks: all but absent ones and custom code."""
        return {name: value for name, value in self.inputs.items() if _is_file_input(value)}

    def get_non_file_inputs(self) -> dict[str, Any]:
        """Return the other inputs as a script receives them: None, or references by id."""
        return {
            name: _get_field(value, "path")
            for name, value in self.inputs.items()
            if not _is_file_input(value)
        }


class JobRegistry(dict[str, Job]):
    """The planned jobs by key, so that work that is planned twice runs once."""

    def add(
        self,
        rule: str,
        name: str,
        *,
        inputs: Mapping[str, Input] | None = None,
        settings: Mapping[str, Any] | None = None,
        resources: JobResources = DEFAULT_RESOURCES,
        registry_entries: Sequence[str] = (),
        key: str | None = None,
    ) -> Job:
        """Plan a job of `rule`, and return it. If one with the same key exists, return that.

        Args:
            rule: The name of the rule and of its script.
            name: A label for the job's directory and log. It is not part of the key.
            inputs: The script's `job.input`.
            settings: The script's `job.settings`: the JSON values that affect the result.
            resources: The device, threads, memory and time to request.
            registry_entries: The entries of `predseg.model.registry` whose code is in the key.
            key: A fixed key, for a download that must not be repeated when code changes.
        """
        inputs, settings, registry_entries = inputs or {}, settings or {}, tuple(registry_entries)
        _validate_names(rule, inputs, settings)
        if key is None:
            input_keys = {name: _get_field(value, "key") for name, value in inputs.items()}
            key = hash_json([rule, hash_rule_code(rule, registry_entries), settings, input_keys])
        job = Job(rule, name, key, inputs, settings, resources, registry_entries)
        return self.setdefault(key, job)

    def __missing__(self, key: str) -> Job:
        raise InputError(
            f"No job has the key {key}: the code, parameters or data changed after this job was "
            "planned. Nothing was written; run Snakemake again."
        )


def list_outputs(jobs: Iterable[Job], file_name: str) -> list[JobOutput]:
    """Return the output `file_name` of each of `jobs`."""
    return [job.get_output(file_name) for job in jobs]


def _validate_names(rule: str, inputs: Mapping[str, Input], settings: Collection[str]) -> None:
    """Reject an unknown rule, and a script that reads an input or setting that is not planned."""
    required_names = list_required_names(ROOT, rule)
    if required_names is None:
        raise PredsegError(
            f"Unknown rule {rule}: it needs a definition in workflow/rules/ and the script "
            f"workflow/scripts/{rule}.py. Valid names: {', '.join(list_script_rules(ROOT))}."
        )
    for kind, planned_names in ("input", inputs), ("settings", settings):
        if unknown_names := required_names[kind].difference(planned_names):
            raise PredsegError(
                f"workflow/scripts/{rule}.py reads job.{kind}.{min(unknown_names)}, which the plan "
                f"does not supply. Valid names: {', '.join(planned_names) or 'none'}."
            )
    for name, value in inputs.items():
        for item in _list_items(value):
            if not isinstance(item, JobOutput | DataInput):
                raise PredsegError(
                    f"The input {name} of the rule {rule} has the type {type(item).__name__}. "
                    "Pass job.get_output(file_name), a DataInput, a list of those, or None."
                )


def _list_items(value: Input) -> Sequence[JobOutput | DataInput]:
    if value is None:
        return []
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]


def _get_field(value: Input, field: str) -> Any:
    """Return the attribute `field` of an input, or that of each item of a list or dictionary."""
    if isinstance(value, dict):
        return {name: getattr(item, field) for name, item in value.items()}
    if isinstance(value, list):
        return [getattr(item, field) for item in value]
    return None if value is None else getattr(value, field)


def _is_file_input(value: Input) -> bool:
    return not (value is None or isinstance(value, dict))
