"""Removal attacks that train. Their strength is the number of images seen, after each epoch."""

import copy
from dataclasses import dataclass

import torch

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.io.atomic import write_atomically
from advbench.runs import Run
from advbench.runtime import ranks
from advbench.training.trainer import Training
from advbench.validation import PositiveFloat, PositiveInt, UnitInterval, validate_ranges
from advbench.watermark.common.removal import AttackedModels, RemovalAttack, prune_weights
from advbench.watermark.generator.data.dataset import ImageDataset
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler
from advbench.watermark.generator.training.module import DenoisingModule, build_validation_hook
from advbench.watermark.generator.training.recipes import FromScratchRecipe


@validate_ranges
@dataclass(kw_only=True)
class FineTuningAttack(RemovalAttack):
    """Prune a random fraction `prune` of the weights, then fine-tune on unwatermarked data."""

    strength_label = "clean images seen"
    model_types = (DiffusionModel,)
    uses_data = True

    trainer: Training
    learning_rate: PositiveFloat
    prune: UnitInterval = 0.0

    def check_inputs(self, model: DiffusionModel, data: ImageSet | None) -> None:
        super().check_inputs(model, data)
        check_argument(data is not None, "data.path", "fine-tuning needs unwatermarked images")

    def iter_attacked_models(
        self, run: Run, model: DiffusionModel, data: ImageSet | None
    ) -> AttackedModels:
        assert data is not None
        dataset = ImageDataset.load(data, model.shape, model.class_count)
        snapshots = _EpochSnapshots(run, "fine-tuned")
        module = DenoisingModule(
            prune_weights(model, self.prune),
            "fine_tuning",
            snapshots.save_and_validate,
            learning_rate=self.learning_rate,
            images_per_step=self.trainer.batch_size * self.trainer.accumulate,
        )
        loader = self.trainer.build_train_loader(*dataset.to_tensors())
        self.trainer.fit(run, module, loader, stage="fine-tuning")
        yield from snapshots.iter_models(module.trained_generator)


@validate_ranges
@dataclass(kw_only=True)
class DistillationAttack(RemovalAttack):
    """Model extraction: train a student, configured by `design`, on `samples` generated images."""

    strength_label = "images that the student has seen"
    model_types = (DiffusionModel,)

    trainer: Training
    design: FromScratchRecipe
    learning_rate: PositiveFloat
    samples: PositiveInt

    def check_inputs(self, model: DiffusionModel, data: ImageSet | None) -> None:
        super().check_inputs(model, data)
        check_argument(
            model.shape == self.design.shape,
            "removal.design.size",
            f"the generator's images have {model.shape[1]}×{model.shape[0]} pixels",
        )
        check_argument(
            model.class_count or not self.design.conditional,
            "removal.design.conditional",
            "it has no effect, as the generator has no classes; remove it",
        )

    def iter_attacked_models(
        self, run: Run, model: DiffusionModel, data: ImageSet | None
    ) -> AttackedModels:
        samples = Sampler().generate_samples(
            run.context, model, self.samples, purpose="the student", balance_classes=True
        )
        labels = samples.labels if self.design.conditional else None
        dataset = ImageDataset(samples.images_uint8, labels, model.source)
        snapshots = _EpochSnapshots(run, "student")
        student = self.design.train_edm(
            run, self.trainer, dataset, self.learning_rate, "student", snapshots.save_and_validate
        )
        yield from snapshots.iter_models(student)


class _EpochSnapshots:
    """The weights after each epoch. They are on disk, so that a resumed run still has them."""

    def __init__(self, run: Run, name: str) -> None:
        self._validate = build_validation_hook(run.context, name)
        self._directory = run.progress.get_next_path("snapshots")
        self._directory.mkdir(exist_ok=True)

    def save_and_validate(self, generator: DiffusionModel, images_seen: int) -> dict[str, float]:
        if ranks.get_rank() == 0:
            with (
                write_atomically(self._directory / str(images_seen)) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                torch.save(generator.state_dict(), file)
        return self._validate(generator, images_seen)

    def iter_models(self, template: DiffusionModel) -> AttackedModels:
        """Yield a copy of `template` with the weights of each snapshot, oldest first."""
        for images_seen in sorted(int(path.name) for path in self._directory.glob("[0-9]*")):
            path = self._directory / str(images_seen)
            state_dict = torch.load(path, map_location="cpu", weights_only=True)
            model = copy.deepcopy(template)
            model.load_state_dict(state_dict)
            yield images_seen, model
