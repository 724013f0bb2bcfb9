"""The Lightning callbacks of every training."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint

from advbench.errors import InputError
from advbench.runs.resume_state import ResumeState

# The batches between two reads of the loss from an accelerator.
LOSS_CHECK_INTERVAL = 50
FIRST_SAVE_SECONDS = 1.0
# The time between two saves, as a multiple of the duration of the last one.
SAVE_INTERVAL_FACTOR = 20


class NonFiniteLossCallback(Callback):
    """Raises `InputError` when the loss is NaN or infinite. `stage` names the training.

    Reading a loss makes the host wait for an accelerator, so there the losses are read in groups,
    and always before an epoch is evaluated or saved.
    """

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._unchecked_steps: list[int] = []
        self._unchecked_losses: list[torch.Tensor] = []

    def on_train_batch_end(
        self, trainer: Trainer, _module: Any, outputs: Any, _batch: Any, _batch_index: int
    ) -> None:
        loss = outputs["loss"].detach()
        self._unchecked_steps.append(trainer.global_step)
        self._unchecked_losses.append(loss)
        is_epoch_end = trainer.is_last_batch or trainer.should_stop
        if loss.is_cpu or is_epoch_end or len(self._unchecked_losses) >= LOSS_CHECK_INTERVAL:
            self._check_losses()

    def on_train_epoch_end(self, _trainer: Trainer, _module: Any) -> None:
        if self._unchecked_losses:  # `max_minutes` has ended the epoch.
            self._check_losses()

    def _check_losses(self) -> None:
        losses = torch.stack(self._unchecked_losses).flatten().tolist()
        for step, loss in zip(self._unchecked_steps, losses, strict=True):
            if not math.isfinite(loss):
                raise InputError(
                    f"{self._stage} diverged: the loss is {loss} at step {step}; lower the "
                    "learning rate, or set precision=float32"
                )
        self._unchecked_steps.clear()
        self._unchecked_losses.clear()


class MetricsCallback(Checkpoint):
    """Passes each epoch's logged values to `log_epoch`, and replays them on resuming.

    It subclasses `Checkpoint` because Lightning calls those after the module's own epoch hook.
    """

    def __init__(self, log_epoch: Callable[[dict[str, float]], None]) -> None:
        self._log_epoch = log_epoch
        self._history: list[dict[str, float]] = []

    def on_train_epoch_end(self, trainer: Trainer, _module: Any) -> None:
        values = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self._history.append(values)
        self._log_epoch(values)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self._history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._history = state_dict["history"]
        for values in self._history:
            self._log_epoch(values)


class CheckpointCallback(Checkpoint):
    """Saves to `path` at epoch ends, with the attributes that the module lists in `remembered`.

    Every rank takes part in a save, but only rank 0 has a `resume_state` and writes.
    """

    def __init__(self, path: Path, resume_state: ResumeState | None) -> None:
        self._path = path
        self._resume_state = resume_state
        self._next_save_time = time.monotonic() + FIRST_SAVE_SECONDS

    def on_train_epoch_end(self, trainer: Trainer, _module: Any) -> None:
        start_time = time.monotonic()
        is_last_epoch = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        is_due = start_time > self._next_save_time or (is_last_epoch and self._path.exists())
        if not trainer.strategy.broadcast(is_due):
            return
        destination: AbstractContextManager[Path] = nullcontext(self._path)
        if self._resume_state:
            destination = self._resume_state.write(self._path)
        with destination as path:
            trainer.save_checkpoint(path, weights_only=False)
        duration = time.monotonic() - start_time
        self._next_save_time = start_time + (1 + SAVE_INTERVAL_FACTOR) * duration

    def on_save_checkpoint(self, _trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        names = getattr(module, "remembered", ())
        checkpoint["attributes"] = {name: getattr(module, name) for name in names}

    def on_load_checkpoint(self, _trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        vars(module).update(checkpoint["attributes"])
