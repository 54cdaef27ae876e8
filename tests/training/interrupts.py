"""Simulated interruption of a training run."""


def interrupt_once(monkeypatch, trainer_class, step_index):
    """Raise `KeyboardInterrupt` the first time that a `trainer_class` starts step `step_index`.

    Return a list, to which the index of every completed step is appended.
    """
    original_step, completed_steps, is_interrupted = trainer_class.step, [], False

    def run_step(trainer, index, batch):
        nonlocal is_interrupted
        if index == step_index and not is_interrupted:
            is_interrupted = True
            raise KeyboardInterrupt
        completed_steps.append(index)
        return original_step(trainer, index, batch)

    monkeypatch.setattr(trainer_class, "step", run_step)
    return completed_steps
