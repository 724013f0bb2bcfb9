"""Attack a source model batch by batch, and score every model on the images that are saved."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advbench.adversarial.attacks.base import Attack, Outcome
from advbench.adversarial.data.class_order import convert_to_data_order, match_target_classes
from advbench.adversarial.data.ground_truth import GroundTruth
from advbench.adversarial.evaluation import figures, metrics, validation
from advbench.adversarial.evaluation.diagnosis import diagnose_model
from advbench.adversarial.evaluation.distributed import DistributedAttackRunner
from advbench.adversarial.evaluation.records import (
    AttackRecords,
    Evaluation,
    Predictions,
    concatenate_records,
)
from advbench.adversarial.evaluation.storage import BatchWriter, EvaluationStorage
from advbench.adversarial.evaluation.transfer_target import convert_channels, renumber_predictions
from advbench.adversarial.models.victim import Victim
from advbench.images import ImageSet
from advbench.images.class_mapping import ClassMapping
from advbench.images.conversion import to_images, to_pixels
from advbench.models.classifier import Classifier, resolve_channels
from advbench.results import Gallery
from advbench.runs.console import track_progress
from advbench.runtime.allocator import release_freed_memory
from advbench.runtime.context import RuntimeContext
from advbench.runtime.devices import move_to_device
from advbench.runtime.seeding import seed_everything
from advbench.runtime.sweep_cache import get_or_compute

# Per model. Clean logits beyond this many values are recomputed by each job of a sweep.
MAX_CACHED_LOGITS = 2**26
# The default batch of a dataset would leave an accelerator idle.
DEVICE_BATCH_FACTOR = 8
# A sweep's cached logits fragment the heap. After each release, one batch has more page faults.
BATCHES_PER_MEMORY_RELEASE = 8


def evaluate_attack(
    context: RuntimeContext,
    attack: Attack,
    data: ImageSet,
    source: Classifier,
    *,
    targets: Mapping[str, Classifier] | None = None,
    target_class: int | str | None = None,
    storage: EvaluationStorage | None = None,
) -> Evaluation:
    """Attack `source` on every image of `data`.

    Args:
        targets: Models by name that are scored on the adversarial images, but not attacked.
        target_class: The class index or name that a targeted attack aims for. None takes each
            image's target from `data`, or else draws one at random.
        storage: None writes no file and logs no curve.

    Raises:
        InputError: If the models, the labels or the attack cannot give a valid measurement.
    """
    targets = targets or {}
    storage = storage or EvaluationStorage()
    with move_to_device(context.device, source, *targets.values()):
        first_image = next(iter(data.read(0, 1)))
        source = resolve_channels(source, source.preprocessing.resize_and_crop(first_image))
        # `resolve_channels` may have changed the preprocessing.
        pixels = source.preprocessing.resize_and_crop(first_image)
        source = validation.resolve_differentiability(source, pixels)
        if not source.is_differentiable:
            attack = attack.remove_gradient_stages()
        rgb_pixels = replace(source.preprocessing, channels=3).resize_and_crop(first_image)
        targets = {name: resolve_channels(model, rgb_pixels) for name, model in targets.items()}
        evaluator = _AttackEvaluator(context, attack, data, source, targets, target_class, storage)
        return evaluator.evaluate()


class _AttackEvaluator:
    """Keeps only a few numbers per sample in memory; the images go straight to the archive."""

    def __init__(
        self,
        context: RuntimeContext,
        attack: Attack,
        data: ImageSet,
        source: Classifier,
        targets: Mapping[str, Classifier],
        target_class: int | str | None,
        storage: EvaluationStorage,
    ) -> None:
        self._attack = attack
        self._data = data
        self._source = source
        self._targets = targets
        self._storage = storage
        self._victim = Victim(source, precision=context.requested_precision)
        self._target_victims = {name: Victim(model) for name, model in targets.items()}
        # Counted over the whole dataset, so that the batch size does not select the gradient path.
        gradient_count = len(data) * attack.get_min_steps()
        self._runner = DistributedAttackRunner(
            context, attack, self._victim, gradient_count, storage.resume_state
        )

        probe = to_images(data.get_first_image(source.preprocessing)[None])
        self._is_stochastic = attack.searches_epsilon and self._victim.is_stochastic(probe)
        classes = ClassMapping(self._probe_model(source.name, self._victim, probe), source.classes)
        # By target name, its output index for each of the source's.
        self._class_indices: dict[str, np.ndarray] = {}
        for name, model in targets.items():
            target_probe = self._convert_channels(probe, model)
            class_count = self._probe_model(name, self._target_victims[name], target_probe)
            target_classes = ClassMapping(class_count, model.classes)
            self._class_indices[name] = match_target_classes(data, classes, target_classes, name)
        # A stochastic model's draws must not depend on whether the probes came from the cache.
        seed_everything(context.seed)
        self._ground_truth = GroundTruth(
            data, classes, targeted=attack.targeted, target_class=target_class, seed=context.seed
        )
        self._first_batch = probe
        self._examples: Gallery = {}
        self._data_hash = hashlib.sha256()

    def evaluate(self) -> Evaluation:
        records = self._evaluate_batches()
        class_names = self._ground_truth.classes.names
        self._data_hash.update(convert_to_data_order(self._data, class_names, records.labels).data)
        if self._data.labels is None:
            for model, victim, predictions, _ in self._list_models(records):
                image = self._convert_channels(self._first_batch[:1], model)[0]
                validation.validate_not_constant(model.name, victim, predictions, image)
        validation.validate_tested_fraction(records)
        self._log_accuracy_by_step(records)
        return Evaluation(
            attack=self._attack,
            data=self._data,
            source=self._source,
            targets=self._targets,
            records=self._snap_norms(records),
            class_names=class_names,
            examples=self._examples,
            is_stochastic=self._is_stochastic,
            dimension_count=self._first_batch[0].numel(),
            data_sha256=self._data_hash.hexdigest(),
            gradient_models=self._victim.describe_optimizations(),
            notes=[*self._diagnose_models(records), *self._ground_truth.notes],
        )

    def _evaluate_batches(self) -> AttackRecords:
        batches: list[AttackRecords] = []
        robust_counts = Counter[str]()
        size_factor = 1 if self._victim.device.type == "cpu" else DEVICE_BATCH_FACTOR
        with (
            self._storage.open_archive(self._data) as write_batch,
            track_progress("Attacking", len(self._data)) as advance,
        ):
            clean_batches = self._data.iter_batches(self._source.preprocessing, size_factor)
            for batch_number, (batch_slice, clean_uint8) in enumerate(clean_batches, start=1):
                batch = self._evaluate_batch(batch_slice, clean_uint8, write_batch)
                # Small arrays that outlive their batch would fragment the heap, as each keeps the
                # freed image tensors around it from coalescing.
                batches = [concatenate_records([*batches, batch])]
                for suffix, predictions in metrics.get_predictions_by_suffix(batch).items():
                    robust_count = int(batch.is_robust(predictions).sum())
                    robust_counts[f"running_robust_accuracy{suffix}"] += robust_count
                image_count = batch_slice.stop
                accuracies = {name: count / image_count for name, count in robust_counts.items()}
                self._storage.log_curves(accuracies, images=image_count)
                advance(len(clean_uint8))
                if batch_number % BATCHES_PER_MEMORY_RELEASE == 0:
                    release_freed_memory()
        return batches[0]

    def _evaluate_batch(
        self, batch_slice: slice, clean_uint8: np.ndarray, write_batch: BatchWriter
    ) -> AttackRecords:
        clean = to_images(clean_uint8)
        if batch_slice.start == 0:
            self._first_batch = clean
        clean_logits = self._compute_clean_logits(None, self._victim, batch_slice, clean)
        labels = self._ground_truth.get_labels(batch_slice, clean_logits.argmax(1).numpy())
        target_labels = self._ground_truth.get_target_labels(batch_slice, clean, labels)
        attack_labels = labels if target_labels is None else target_labels
        outcome = self._attack_batch(clean, clean_logits, torch.from_numpy(attack_labels))

        target_predictions = {}
        for name, victim in self._target_victims.items():
            target_clean = self._convert_channels(clean, self._targets[name])
            target_adversarial = self._convert_channels(outcome.images, self._targets[name])
            predictions = Predictions.from_logits(
                self._compute_clean_logits(name, victim, batch_slice, target_clean),
                victim.compute_logits(target_adversarial).cpu(),
            )
            source_indices = np.argsort(self._class_indices[name])
            target_predictions[name] = renumber_predictions(predictions, source_indices)

        if self._attack.ball.quantize:
            saved_images = to_pixels(outcome.images)
        else:
            saved_images = outcome.images.permute(0, 2, 3, 1).numpy()
        arrays = {"images": saved_images, "clean": clean_uint8, "labels": labels}
        if target_labels is not None:
            arrays["targets"] = target_labels
        write_batch(batch_slice, arrays)
        self._data_hash.update(clean_uint8.data)

        linf, l2 = metrics.compute_perturbation_norms(clean_uint8, saved_images)
        subjects = self._data.subjects
        records = AttackRecords(
            labels=labels,
            target_labels=target_labels,
            subjects=None if subjects is None else np.asarray(subjects[batch_slice]),
            source=Predictions.from_logits(clean_logits, outcome.logits),
            targets=target_predictions,
            linf=linf,
            l2=l2,
            steps=outcome.steps.numpy(),
            no_gradient=outcome.no_gradient.numpy(),
            diagnostics={name: values.numpy() for name, values in outcome.findings.items()},
        )
        if self._data.sensitivity != "secret":
            files = self._data.files[batch_slice][: figures.EXAMPLE_COUNT - len(self._examples)]
            self._examples |= figures.build_examples(
                files, clean, outcome.images, records, self._ground_truth.classes
            )
        return records

    def _attack_batch(self, clean: Tensor, clean_logits: Tensor, labels: Tensor) -> Outcome:
        """With early exit, images on which the attack's goal already holds are left unchanged."""
        is_successful = (clean_logits.argmax(1) == labels) == self._attack.targeted
        can_skip = self._attack.early_exit and not self._is_stochastic
        needs_attack = ~is_successful if can_skip else torch.ones_like(is_successful)
        outcome = Outcome(
            images=clean.clone(),
            logits=clean_logits.clone(),
            fooled=is_successful,
            steps=torch.zeros_like(labels),
            no_gradient=torch.zeros_like(is_successful),
        )
        if needs_attack.any():
            attacked = dict(vars(self._runner.run(clean[needs_attack], labels[needs_attack])))
            for name, values in attacked.pop("findings").items():
                zeros = values.new_zeros(len(clean))
                outcome.findings[name] = zeros.masked_scatter(needs_attack, values)
            for name, values in attacked.items():
                getattr(outcome, name)[needs_attack] = values
        if self._is_stochastic:
            # The attack selected the draw that favored it, so the prediction needs a new one.
            outcome.logits[:] = self._victim.compute_logits(outcome.images).cpu()
        return outcome

    def _convert_channels(self, images: Tensor, model: Classifier) -> Tensor:
        channel_count = model.preprocessing.channels
        return convert_channels(images, channel_count, quantize=self._attack.ball.quantize)

    def _probe_model(self, name: str, victim: Victim, probe: Tensor) -> int:
        """Return the model's class count, and record whether its output is random."""
        key = (self._storage.cache_key, "probe", name, victim is self._victim)
        class_count, is_stochastic = get_or_compute(
            key, lambda: validation.probe_model(name, victim, probe)
        )
        self._is_stochastic |= is_stochastic
        return class_count

    def _compute_clean_logits(
        self, target_name: str | None, victim: Victim, batch_slice: slice, clean: Tensor
    ) -> Tensor:
        """A sweep over the attack computes them once. `target_name` is None for the source."""
        logit_count = batch_slice.stop * self._ground_truth.classes.count
        if self._is_stochastic or logit_count > MAX_CACHED_LOGITS:
            return victim.compute_logits(clean).cpu()
        key = (self._storage.cache_key, "logits", target_name, batch_slice.start)
        return get_or_compute(key, lambda: victim.compute_logits(clean).cpu())

    def _snap_norms(self, records: AttackRecords) -> AttackRecords:
        """Remove the float32 error from unquantized perturbations that lie on a ball's boundary."""
        attack = self._attack
        if attack.ball.quantize:
            return records
        radii = [ball.eps for ball in attack.epsilon_balls]
        if attack.ball.norm == "linf":
            return replace(records, linf=metrics.snap_to_radii(records.linf, radii))
        return replace(records, l2=metrics.snap_to_radii(records.l2, radii))

    def _log_accuracy_by_step(self, records: AttackRecords) -> None:
        attack = self._attack
        if attack.early_exit and not (attack.targeted or attack.searches_epsilon):
            accuracies = metrics.compute_accuracy_by_step(records, attack.steps)
            for step, accuracy in enumerate(accuracies):
                self._storage.log_curves({"robust_accuracy_by_step": accuracy}, attack_step=step)

    def _diagnose_models(self, records: AttackRecords) -> list[str]:
        """Notes on each model's preprocessing, and on the source's output activations."""
        notes: list[str] = []
        for model, _, predictions, labels in self._list_models(records):
            notes += model.notes
            notes += diagnose_model(
                model,
                self._data,
                self._convert_channels(self._first_batch, model),
                labels,
                predictions.clean_prediction,
                self._ground_truth.classes.count,
            )
        for name, indices in self._class_indices.items():
            if (indices != np.arange(len(indices))).any():
                notes.append(
                    f"{name} has another class order than {self._source.name}. Its outputs were "
                    "matched by name, and samples.csv has the source's class indices."
                )
        for model, victim, *_ in self._list_models(records):
            if meaning := victim.decoder.single_score:
                threshold = 0.5 if meaning == "probability" else 0
                notes.append(
                    f"{model.name} returns one value per image, which was read as a {meaning}: "
                    f"class 1 above {threshold}, and class 0 otherwise."
                )
        if activations := self._victim.decoder.activations:
            notes.append(
                f"{self._source.name} ends in {', '.join(activations)}. The attack used the "
                "logits before that, which also break ties between saturated scores."
            )
        return notes

    def _list_models(
        self, records: AttackRecords
    ) -> list[tuple[Classifier, Victim, Predictions, np.ndarray]]:
        """The source, and then each target, with predictions and labels in its own class order."""
        models = [(self._source, self._victim, records.source, records.labels)]
        for name, model in self._targets.items():
            indices = self._class_indices[name]
            predictions = renumber_predictions(records.targets[name], indices)
            models.append((model, self._target_victims[name], predictions, indices[records.labels]))
        return models
