"""The targets that only build jobs, and publish nothing. docs/adding-a-rule.md adds one here."""

from collections.abc import Callable
from functools import partial

from workflow.lib.plan.jobs import JobOutput
from workflow.lib.plan.paper import PaperPlan
from workflow.lib.plan.studies import STUDIES, plan_study

type TargetFunction = Callable[[PaperPlan], list[JobOutput]]


def _plan_study_counts(study: str, paper: PaperPlan) -> list[JobOutput]:
    return [row.score_job.get_output("counts.npz") for row in plan_study(paper, study)]


TARGETS: dict[str, TargetFunction] = {name: partial(_plan_study_counts, name) for name in STUDIES}


def register_target(name: str) -> Callable[[TargetFunction], TargetFunction]:
    """Return a decorator that makes `snakemake <name>` build the outputs its function returns."""

    def register(function: TargetFunction) -> TargetFunction:
        TARGETS[name] = function
        return function

    return register
