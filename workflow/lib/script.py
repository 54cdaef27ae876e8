"""The entry point of every script.

This module sets torch's numerical flags, so it is part of every cache key. Everything else that
surrounds a script is in `lifecycle`, which is not hashed.
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from workflow.lib.lifecycle import JobContext, manage_job
from workflow.lib.paths import CHECKPOINT_FILE

if TYPE_CHECKING:
    from predseg.training.execution import ExecutionOptions


class ScriptContext(JobContext):
    """The `job` of a script's `with run_job(snakemake) as job` block."""

    def configure_training(self) -> ExecutionOptions:
        """Set torch's threads and numerical flags, and return the options of the training loop."""
        import torch

        from predseg.training.execution import ExecutionOptions

        torch.set_num_threads(self.threads if self.device == "cpu" else 1)
        torch.set_flush_denormal(True)
        torch.backends.cudnn.benchmark = True
        checkpoint = self.directory / CHECKPOINT_FILE
        return ExecutionOptions(
            self.device, checkpoint=checkpoint, verbose=True, **self.spec["execution"]
        )


def run_job(snakemake: Any) -> AbstractContextManager[ScriptContext]:
    """Return the context manager for a script's body. The process ends when the block does."""
    return manage_job(ScriptContext(snakemake), snakemake)
