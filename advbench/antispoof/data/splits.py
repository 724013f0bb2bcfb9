"""Subject-disjoint training, development and test splits."""

from dataclasses import dataclass
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from advbench.antispoof.data.dataset import (
    LIVE,
    FaceDataset,
    FileDetections,
    LabeledSamples,
    LoadedFaceDataset,
)
from advbench.antispoof.data.simulator import SIMULATED_PREFIX, SIMULATORS, add_simulated_spoofs
from advbench.errors import InputError, check_argument, suggest_name
from advbench.validation import PositiveInt, validate_ranges

# Every fifth subject outside the test split goes to the development split.
DEV_SUBJECT_STRIDE = 5
# The default number of cross-validation folds for a model that is cheap to refit.
CALIBRATION_FOLDS = 5


class DataSplits(NamedTuple):
    """`train` fits the weights, `dev` selects the threshold, and `test` gives the metrics."""

    train: FaceDataset
    dev: FaceDataset
    test: FaceDataset

    def hold_out(self, spoof_type: str) -> DataSplits:
        """Remove `spoof_type` from `train` and `dev`, and all other spoof types from `test`."""
        # A simulated spoof of the same name would leak the type too.
        name = spoof_type.removeprefix(SIMULATED_PREFIX)
        excluded_types = (name, SIMULATED_PREFIX + name)
        return DataSplits(
            self.train[~np.isin(self.train.category, excluded_types)],
            self.dev[~np.isin(self.dev.category, excluded_types)],
            self.test[np.isin(self.test.category, (LIVE, spoof_type))],
        )


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class EvaluationProtocol:
    """The `protocol` config: which subjects and which spoofs each split contains.

    The test split has simulated spoofs only if the dataset has no real ones.

    Attributes:
        fold: The test split is `sorted(subjects)[fold::folds]`. None selects the dataset's
            official test split, or fold 0 if it has none.
        folds: The number of folds.
        simulate: The simulated spoof types to add to the training and development splits. None
            adds all types if those splits have no real spoofs, and otherwise none.
        train_on_real_spoofs: False keeps real spoofs in the test split only.
        calibration_folds: The number of cross-validation folds over the non-test subjects, by
            which the threshold is selected. 1 selects it on the development split instead.
    """

    fold: int | None = None
    folds: Annotated[int, Ge(2)] = 3
    simulate: list[str] | None = None
    train_on_real_spoofs: bool = True
    calibration_folds: PositiveInt | None = None

    def __post_init__(self) -> None:
        problem = f"must be from 0 to {self.folds - 1}, got {self.fold}"
        check_argument(0 <= (self.fold or 0) < self.folds, "fold", problem)
        for name in self.simulate or []:
            problem = f"{name} is unknown; {suggest_name(name, SIMULATORS)}"
            check_argument(name in SIMULATORS, "simulate", problem)

    def split(self, faces: FaceDataset, seed: int) -> DataSplits:
        """Split `faces` by subject, and add the simulated spoofs, which depend on `seed`."""
        is_official = np.isin(faces.dataset, self._find_official_datasets(faces))
        check_argument(
            self.folds == EvaluationProtocol.folds or not is_official.all(),
            "protocol.folds",
            "has no effect on the dataset's official test split; also set protocol.fold",
        )
        return self._build_splits(faces, self._compute_split_masks(faces), seed)

    def hold_out_dataset(self, faces: FaceDataset, name: str, seed: int) -> DataSplits:
        """Like `split`, but the test split is the dataset `name`, and no official split applies."""
        is_test = faces.dataset == name
        is_dev = _select_dev_subjects(faces, ~is_test)
        return self._build_splits(faces, [~is_test & ~is_dev, is_dev, is_test], seed)

    def count_calibration_folds(self, faces: FaceDataset, *, is_cheap_to_refit: bool) -> int:
        """`calibration_folds`, or its default, which keeps an official development split."""
        is_official = np.isin(faces.dataset, self._find_official_datasets(faces))
        has_official_dev = "dev" in faces.split[is_official]
        default = CALIBRATION_FOLDS if is_cheap_to_refit and not has_official_dev else 1
        return self.calibration_folds or default

    def _build_splits(self, faces: FaceDataset, masks: list[np.ndarray], seed: int) -> DataSplits:
        train, dev, test = (faces[mask] for mask in masks)
        if not self.train_on_real_spoofs:
            train = train[~train.is_spoof]
            dev = dev[~dev.is_spoof]
        has_real_spoofs = faces.is_spoof.any()
        simulated_types = self.simulate or []
        if self.simulate is None and not (train.is_spoof.any() or dev.is_spoof.any()):
            simulated_types = list(SIMULATORS)
        train = add_simulated_spoofs(train, simulated_types, seed)
        dev = add_simulated_spoofs(dev, simulated_types, seed)
        if not has_real_spoofs:
            test = add_simulated_spoofs(test, simulated_types, seed)
        check_both_classes(train, "training")
        check_both_classes(dev, "development")
        check_both_classes(test, "test")
        return DataSplits(train, dev, test)

    def select_test_spoofs(self, faces: FaceDataset) -> FaceDataset:
        """The test subjects' spoofs; simulated ones of all types if `faces` has no real ones."""
        *_, is_test = self._compute_split_masks(faces)
        test = faces[is_test]
        if not faces.is_spoof.any():
            test = add_simulated_spoofs(test, list(SIMULATORS), seed=0)
        check_argument(test.is_spoof.any(), "fold", "its subjects have no spoof; try another fold")
        return test[test.is_spoof]

    def select_test_files(self, dataset: LoadedFaceDataset) -> FileDetections | None:
        """All files of the test subjects, with or without a face. None for synthetic faces."""
        detections = dataset.detections
        if detections is None:
            return None
        return detections[self._compute_test_mask(detections, dataset.faces)]

    def _find_official_datasets(self, faces: FaceDataset) -> np.ndarray:
        """The names of the datasets whose official splits are used."""
        return np.unique(faces.dataset[(faces.split == "test") & (self.fold is None)])

    def _compute_test_mask(self, samples: LabeledSamples, faces: FaceDataset) -> np.ndarray:
        """Which `samples` belong to the test split of `faces`. Each dataset is split separately."""
        official_datasets = self._find_official_datasets(faces)
        is_test = np.isin(samples.dataset, official_datasets) & (samples.split == "test")
        for name in np.setdiff1d(faces.dataset, official_datasets):
            subjects = np.unique(faces.subject[faces.dataset == name])
            # Subjects without any detected face come last, so that they change no other one's fold.
            undetected = np.setdiff1d(samples.subject[samples.dataset == name], subjects)
            subjects = np.append(subjects, undetected)
            is_test |= np.isin(samples.subject, subjects[self.fold or 0 :: self.folds])
        return is_test

    def _compute_split_masks(self, faces: FaceDataset) -> list[np.ndarray]:
        """The boolean masks of the training, development and test samples."""
        is_test = self._compute_test_mask(faces, faces)
        is_official = np.isin(faces.dataset, self._find_official_datasets(faces))
        is_dev = is_official & (faces.split == "dev")
        has_official_dev = np.isin(faces.dataset, faces.dataset[is_dev])
        is_dev |= _select_dev_subjects(faces, ~is_test & ~has_official_dev)
        masks = [~is_test & ~is_dev, is_dev, is_test]
        if sum(len(set(faces.subject[mask])) for mask in masks) > len(set(faces.subject)):
            raise InputError("a subject is in two of the official splits; set protocol.fold=0")
        return masks


def _list_strata(faces: FaceDataset, mask: np.ndarray) -> list[list[str]]:
    """The subjects in `mask`, by dataset and by whether they have live faces, spoofs or both."""
    strata: list[list[str]] = []
    for name in np.unique(faces.dataset[mask]):
        is_selected = mask & (faces.dataset == name)
        live = set(faces.subject[is_selected & ~faces.is_spoof])
        spoofed = set(faces.subject[is_selected & faces.is_spoof])
        strata += map(sorted, (live & spoofed, live - spoofed, spoofed - live))
    return strata


def _select_dev_subjects(faces: FaceDataset, is_candidate: np.ndarray) -> np.ndarray:
    """The boolean mask of the development samples."""
    strata = _list_strata(faces, is_candidate)
    subjects = [subject for stratum in strata for subject in stratum[1::DEV_SUBJECT_STRIDE]]
    return np.isin(faces.subject, subjects)


def assign_calibration_folds(faces: FaceDataset, fold_count: int) -> np.ndarray:
    """The (N,) cross-validation fold of each sample. Folds are stratified and subject-disjoint."""
    subjects = chain.from_iterable(_list_strata(faces, np.ones(len(faces), bool)))
    folds_by_subject = {subject: index % fold_count for index, subject in enumerate(subjects)}
    folds = np.array([folds_by_subject[subject] for subject in faces.subject])
    for fold in np.unique(folds):
        problem = f"all live faces or all spoofs are in fold {fold}; provide more subjects"
        has_both_classes = len(set(faces.is_spoof[folds != fold])) > 1
        check_argument(has_both_classes, "protocol.calibration_folds", problem)
    return folds


def check_both_classes(faces: FaceDataset, split_name: str) -> None:
    """Raise `InputError` unless `faces` contains live faces and spoofs."""
    for class_name, mask in (("live face", ~faces.is_spoof), ("spoof", faces.is_spoof)):
        if not mask.any():
            raise InputError(
                f"the {split_name} split has no {class_name}; splits are subject-disjoint, so "
                "provide more subjects, or try another protocol.fold"
            )
