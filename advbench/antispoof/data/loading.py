"""The `data` configs. Face crops are held in memory, and never written to a cache."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from itertools import zip_longest
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from advbench.antispoof.data.dataset import (
    LIVE,
    MASK_SIZE,
    NO_FACE,
    FaceDataset,
    FileDetections,
    LabeledSamples,
    LoadedFaceDataset,
)
from advbench.antispoof.data.detection_cache import Detector, cache_detections
from advbench.antispoof.data.face_detection import CropSize, crop, find_faces, get_margin
from advbench.antispoof.data.face_quality import find_quality_defect, select_non_response_reason
from advbench.antispoof.data.frames import (
    MEDIA_SUFFIXES,
    check_image_headers,
    get_mask_path,
    list_media_files,
    read_frames,
)
from advbench.antispoof.data.layouts import name_datasets, scan_dataset
from advbench.antispoof.data.manifest import read_manifest
from advbench.antispoof.data.official_protocols import PROTOCOL_NAME, apply_official_protocol
from advbench.antispoof.data.records import DatasetListing, MediaRecord
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.errors import InputError, check_argument
from advbench.images.decoding import read_image
from advbench.runs.console import track_progress
from advbench.runtime.threads import map_in_threads
from advbench.validation import PositiveInt, validate_ranges

FrameTransform = Callable[[np.ndarray], np.ndarray]
# A uint8 (H, W, 3) frame, and its uint8 (H, W) spoof mask if the file has one.
AnnotatedFrame = tuple[np.ndarray, np.ndarray | None]

LAYOUT_ADVICE = "the metrics are optimistic: use live/SUBJECT/ and spoof/TYPE/SUBJECT/."


class NoFaceError(InputError):
    """No file of a dataset has a usable face."""


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class MediaDataConfig:
    """Unlabeled images and videos.

    Attributes:
        path: A file or a directory. None selects the built-in data.
        limit: The maximum number of files.
        frames: The number of frames to sample from each video.
    """

    path: Path | None = None
    limit: PositiveInt | None = None
    frames: PositiveInt = 8

    def __post_init__(self) -> None:
        is_valid = self.path is not None or self.frames == MediaDataConfig.frames
        problem = "has no effect without data.path, as the built-in data has no video"
        check_argument(is_valid, "frames", problem)

    def list_files(self) -> tuple[Path, list[str]]:
        """A root directory, and the paths relative to it. The default is one example portrait."""
        path = Path(self.path or f"{resources.files('skimage')}/data/astronaut.png")
        check_argument(path.exists(), "data.path", f"{path} does not exist")
        if not path.is_dir():
            return path.parent, [path.name]
        files = list_media_files(path)[: self.limit]
        check_argument(files, "data.path", f"{path} contains no images or videos")
        check_image_headers(path / file for file in files)
        return path, files


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class FaceDataConfig(MediaDataConfig):
    """Labeled datasets in the known layouts, or synthetic faces if `path` is None.

    Attributes:
        path: A directory or a CSV manifest, or a list of them. `limit` applies to each.
        protocol: An official protocol, such as "oulu_3_1", "replay_video" or "siw_1".
        spoofs: False excludes the dataset's spoof files.
        cache_dir: The directory for cached bounding boxes. None disables the cache.
        limited_split: The official split that `limit` applies to, without the others.
    """

    path: Path | list[Path] | None = None  # type: ignore[assignment]
    protocol: str | None = None
    spoofs: bool = True
    cache_dir: Path | None = None
    limited_split: str | None = None
    assumes_live: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_argument(self.path != [], "path", "is an empty list; use null for synthetic faces")
        if self.protocol is not None:
            check_argument(self.path, "protocol", "has no effect without data.path")
            problem = (
                f"{self.protocol} is unknown; use oulu_1, oulu_2, oulu_3_N or oulu_4_N with N from "
                "1 to 6, replay_NAME, siw_1, siw_2_TYPE or siw_3"
            )
            check_argument(PROTOCOL_NAME.fullmatch(self.protocol), "protocol", problem)

    @property
    def paths_by_name(self) -> dict[str, Path]:
        """The path of each dataset, by its name in `LabeledSamples.dataset`."""
        if self.path is None:
            return {}
        entries = [self.path] if isinstance(self.path, str | Path) else self.path
        paths = [Path(entry).expanduser() for entry in entries]
        return dict(zip(name_datasets(paths), paths, strict=True))

    def load(self, size: int, distort: FrameTransform | None = None) -> LoadedFaceDataset:
        """Crop the largest face of each frame to `size` pixels.

        Args:
            distort: Maps each uint8 (H, W, 3) frame to a frame of any size, before detection. It
                is called in a fixed order on the calling thread, so it may use a seeded generator.
        """
        if self.path is None:
            faces = generate_synthetic_faces(size, self.limit)
            if distort:
                images = [_resize(distort(image), size, size) for image in faces.images]
                faces = replace(faces, images=np.array(images))
            # Stored runs have this source, by which the dashboard groups them.
            return LoadedFaceDataset(faces, "drawn faces")
        # All datasets are validated before the first detection, which is slow.
        listings = {name: self._list_dataset(path) for name, path in self.paths_by_name.items()}
        if self.protocol is not None:
            is_applied = any(item.layout.endswith(self.protocol) for item in listings.values())
            problem = f"{self.protocol} is not a protocol of any dataset in data.path"
            check_argument(is_applied, "data.protocol", problem)
        if len(listings) > 1:
            _check_disjoint_files(listings)
        datasets = {
            name: self._load_dataset(name, listing, size, distort)
            for name, listing in listings.items()
        }
        return _merge_datasets(datasets)

    def list_all_files(self, path: Path) -> DatasetListing:
        """The files of one dataset in `protocol`, of every class and split, without `limit`."""
        if path.is_file() and path.suffix.lower() not in MEDIA_SUFFIXES:
            listing = read_manifest(path)
        else:
            listing = DatasetListing(path, *scan_dataset(path, assume_live=self.assumes_live))
        return apply_official_protocol(listing, self.protocol)

    def _list_dataset(self, path: Path) -> DatasetListing:
        listing = self.list_all_files(path)
        records = listing.records
        if self.assumes_live:
            records = [r for r in records if r.category == LIVE and r.split != "train"]
            check_argument(records, "data.path", f"{path} has no live file outside a train split")
        if self.limit and self.limited_split:
            records = [record for record in records if record.split == self.limited_split]
            check_argument(records, "split", f"{path} has no split {self.limited_split}")
        records = _interleave_by_subject(records)[: self.limit]
        if not self.spoofs:
            records = [record for record in records if record.category == LIVE]
            problem = f"is false, but no live file of {path} is selected"
            check_argument(records, "data.spoofs", problem)
        check_image_headers(listing.root / record.file for record in records)
        return listing._replace(records=records)

    def _load_dataset(
        self, name: str, listing: DatasetListing, size: int, distort: FrameTransform | None
    ) -> LoadedFaceDataset:
        root, layout, records, listing_notes = listing
        files: Iterable[tuple[MediaRecord, Iterable[AnnotatedFrame]]] = (
            (record, _read_annotated_frames(root / record.file, self.frames)) for record in records
        )
        if distort:
            files = (
                (record, [_distort_frame(frame, distort) for frame in frames])
                for record, frames in files
            )
        samples = []
        reasons = []
        with (
            cache_detections(
                partial(find_faces, largest_only=True), self.cache_dir, root
            ) as detect,
            track_progress("detecting faces", len(records)) as advance,
        ):
            crop_file = partial(_crop_faces, size, detect)
            for index, (crops, reason) in enumerate(map_in_threads(crop_file, files)):
                samples += [(index, image, mask) for image, mask in crops]
                reasons.append(reason or "")
                advance(1)
        if not samples:
            raise NoFaceError(
                f"no face was detected in any of the {len(records)} files of {root}"
                if set(reasons) <= {NO_FACE}
                else f"every face in the {len(records)} files of {root} is too small or too blurred"
            )

        record_indices, images, masks = map(np.array, zip(*samples, strict=True))
        labels = np.array([(r.file, r.category, r.subject or r.file, r.split) for r in records])
        has_face = np.isin(np.arange(len(records)), record_indices)
        file, category, subject, split = labels.T
        dataset = np.full(len(records), name)
        detections = FileDetections(
            file, category, subject, split, has_face, dataset=dataset, reason=np.array(reasons)
        )
        rows = detections[record_indices]
        faces = FaceDataset(
            rows.file, rows.category, rows.subject, rows.split, images, masks, dataset=rows.dataset
        )
        notes = [*listing_notes, *_describe_limitations(records, has_face)]
        source = f"{self.paths_by_name[name]} ({layout})"
        return LoadedFaceDataset(faces, source, notes, detections)


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class LiveFaceDataConfig(FaceDataConfig):
    """The live files of a labeled dataset, or a directory of live files or of their subjects."""

    path: Path
    assumes_live: ClassVar[bool] = True


def _check_disjoint_files(listings: dict[str, DatasetListing]) -> None:
    names_by_path: dict[Path, str] = {}
    for name, listing in listings.items():
        for record in listing.records:
            path = (listing.root / record.file).resolve()
            other_name = names_by_path.setdefault(path, name)
            problem = f"the datasets {other_name} and {name} both contain {path}"
            check_argument(other_name == name, "data.path", problem)


def _merge_datasets(datasets: dict[str, LoadedFaceDataset]) -> LoadedFaceDataset:
    """Concatenate `datasets`. If there are several, files and subjects get their name as prefix."""
    parts = list(datasets.values())
    if len(parts) == 1:
        return parts[0]

    def add_prefix[Samples: LabeledSamples](samples: Samples) -> Samples:
        prefix = samples.dataset + "/"
        return replace(samples, file=prefix + samples.file, subject=prefix + samples.subject)

    faces = FaceDataset.concatenate([part.faces for part in parts])
    detections = FileDetections.concatenate([part.detections for part in parts if part.detections])
    notes = [f"{name}: {note}" for name, part in datasets.items() for note in part.notes]
    notes.append(
        "Subjects of different datasets count as different people. If a person is in two "
        "datasets, the metrics are optimistic."
    )
    source = ", ".join(part.source for part in parts)
    return LoadedFaceDataset(add_prefix(faces), source, notes, add_prefix(detections))


def _interleave_by_subject(records: list[MediaRecord]) -> list[MediaRecord]:
    """Round-robin over subjects and categories, so that truncation keeps all of them."""
    groups = defaultdict(list)
    for record in records:
        groups[record.subject or record.split, record.category].append(record)
    rounds = zip_longest(*(groups[key] for key in sorted(groups)))
    return [record for round_records in rounds for record in round_records if record]


def _read_annotated_frames(path: Path, frame_count: int) -> Iterator[AnnotatedFrame]:
    mask_path = get_mask_path(path)
    annotation = read_image(mask_path).max(2) if mask_path.exists() else None
    for frame in read_frames(path, frame_count):
        if annotation is not None and annotation.shape != frame.shape[:2]:
            raise InputError(f"{mask_path} differs in size from {path.name}")
        yield frame, annotation


def _distort_frame(annotated_frame: AnnotatedFrame, distort: FrameTransform) -> AnnotatedFrame:
    frame, annotation = annotated_frame
    frame = distort(frame)
    return frame, None if annotation is None else _resize(annotation, *frame.shape[:2])


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def _crop_faces(
    size: int, detect: Detector, file: tuple[MediaRecord, Iterable[AnnotatedFrame]]
) -> tuple[list[tuple[np.ndarray, np.ndarray]], str | None]:
    """The crop and the spoof mask of each usable face of a file, and its non-response reason."""
    record, frames = file
    is_spoof = record.category != LIVE
    crops = []
    defects = []
    for frame, annotation in frames:
        for box in detect(frame):
            defects.append(find_quality_defect(frame, box))
            if defects[-1]:
                continue
            mask = np.full((MASK_SIZE, MASK_SIZE), 255 if is_spoof else 0, np.uint8)
            if annotation is not None and is_spoof:
                # Mask files contain either 0 and 255, or 0 and 1.
                binary_mask = np.uint8(255) * (annotation > annotation.max() / 2)
                mask = crop(binary_mask, box, CropSize(MASK_SIZE, get_margin(size)))
            crops.append((crop(frame, box, size), mask))
    return crops, select_non_response_reason(defects)


def _describe_limitations(records: list[MediaRecord], has_face: np.ndarray) -> list[str]:
    notes = []
    if count := (~has_face).sum():
        notes.append(
            f"{count:,} of {len(records):,} files have no detected face, or one that is too small "
            "or too blurred, and no score."
        )
    if any(record.subject is None for record in records):
        notes.append(
            "The paths identify no subjects, so each file counts as one subject. If a person is "
            f"in several files, {LAYOUT_ADVICE}"
        )
    if any(record.is_subject_inferred for record in records):
        notes.append(
            "Subjects were inferred from file name prefixes, up to a -, _ or space. If those do "
            f"not identify people, {LAYOUT_ADVICE}"
        )
    return notes
