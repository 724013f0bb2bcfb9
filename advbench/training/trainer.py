"""The `trainer` config, and the training loop that it configures."""

import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

import lightning
import torch
from annotated_types import Ge
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.runs.resume_state import TRAINED_FLAG, ResumeState
from advbench.runtime import ranks
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.context import RuntimeContext
from advbench.runtime.devices import use_deterministic_cudnn
from advbench.runtime.seeding import seed_everything
from advbench.training.callbacks import CheckpointCallback, MetricsCallback, NonFiniteLossCallback
from advbench.training.dataloaders import EpochSeededLoader
from advbench.training.strategy import get_device_options
from advbench.validation import PositiveFloat, PositiveInt, validate_ranges


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class Training:
    """How long and in which batches to train.

    Attributes:
        max_epochs: The number of epochs.
        batch_size: Samples per batch and device.
        steps_per_epoch: Batches per epoch. None is one pass over the data.
        accumulate: Batches per optimizer step.
        max_minutes: Training stops after this wall time. None is no limit.
    """

    max_epochs: PositiveInt = 10
    batch_size: Annotated[int, Ge(2)] = 32
    steps_per_epoch: PositiveInt | None = None
    accumulate: PositiveInt = 1
    max_minutes: PositiveFloat | None = None

    def build_train_loader(self, *columns: Tensor) -> DataLoader[Any]:
        """One epoch of shuffled batches from `columns`, which share their first dimension."""
        dataset = TensorDataset(*columns)
        sample_count = self.steps_per_epoch and self.steps_per_epoch * self.batch_size
        sampler = RandomSampler(dataset, num_samples=sample_count)
        # Batch normalization cannot train on a last batch of one sample.
        drop_last = len(sampler) % self.batch_size == 1
        # With batch_size=None, a batch is a single indexing operation per column.
        return DataLoader(dataset, None, sampler=BatchSampler(sampler, self.batch_size, drop_last))

    def build_validation_loader(self, *columns: Tensor) -> DataLoader[Any]:
        """The batches of `columns`, in order."""
        return DataLoader(TensorDataset(*columns), self.batch_size)

    def fit(
        self,
        run: Run,
        module: lightning.LightningModule,
        training: Iterable[Any],
        validation: Iterable[Any] | None = None,
        *,
        stage: str = "training",
    ) -> None:
        """Train `module` in place on all ranks, from the last epoch that `run` saved.

        Args:
            run: Receives the module's logged values as one point per epoch.
            module: May list plain attributes that a resume must restore in `remembered`.
            training: The sized batches of one epoch.
            validation: Batches that are evaluated after each epoch.
            stage: Names the progress bar and the curves' x-axis.
        """
        axis = "epoch" if stage == "training" else f"{stage}_epoch".replace(" ", "_")
        seed = int(torch.randint(2**31, ()))
        context = run.context
        checkpoint_path = run.progress.get_next_path("training")
        run.progress.set_flag(TRAINED_FLAG)
        is_sharded = self.steps_per_epoch is None and not isinstance(training, range)

        def fit_on_rank(
            log_epoch: Callable[[dict[str, float]], None], resume_state: ResumeState | None
        ) -> None:
            with (
                _override_lightning_defaults(),
                retain_freed_memory(),
                use_deterministic_cudnn(context.device),
            ):
                callbacks = [
                    NonFiniteLossCallback(stage),
                    MetricsCallback(log_epoch),
                    CheckpointCallback(checkpoint_path, resume_state),
                ]
                trainer = self._build_trainer(context, callbacks)
                loader = EpochSeededLoader(
                    training, seed, lambda: trainer.current_epoch, is_sharded=is_sharded
                )
                path = checkpoint_path if checkpoint_path.exists() else None
                trainer.fit(module.train(), loader, validation, ckpt_path=path, weights_only=True)

        def log_epoch(values: dict[str, float]) -> None:
            # A stage that runs several times, as in an ablation, continues along its axis.
            run.log(values, **{axis: run.get_last_step(axis) + 1})
            advance(1)

        with track_progress(stage, self.max_epochs) as advance:
            ranks.run_on_all_ranks(
                lambda: fit_on_rank(lambda _: None, None),
                lambda: fit_on_rank(log_epoch, run.progress),
            )
        seed_everything(seed)

    def _build_trainer(
        self, context: RuntimeContext, callbacks: list[lightning.Callback]
    ) -> lightning.Trainer:
        return lightning.Trainer(
            **get_device_options(context.device),
            precision="bf16-mixed" if context.precision == "bfloat16" else "32-true",
            max_epochs=self.max_epochs,
            accumulate_grad_batches=self.accumulate,
            max_time=timedelta(minutes=self.max_minutes) if self.max_minutes else None,
            callbacks=callbacks,
            use_distributed_sampler=False,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )


@contextmanager
def _override_lightning_defaults() -> Iterator[None]:
    """Suppress Lightning's advice, and turn its signal handling back into `KeyboardInterrupt`."""
    for package in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
    had_device_order = "CUDA_DEVICE_ORDER" in os.environ
    with warnings.catch_warnings():
        # Advice on worker processes does not apply to tensors that are in memory.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        try:
            yield
        except SystemExit:
            # Lightning exits on Ctrl-C and then ignores it, and exits with code 0 on SIGTERM.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            raise KeyboardInterrupt from None
        finally:
            # Lightning sets it, so a later job's ranks would number the GPUs unlike this process.
            if not had_device_order:
                os.environ.pop("CUDA_DEVICE_ORDER", None)
