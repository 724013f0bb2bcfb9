"""Iterate over tensors, a `Dataset`, a `DataLoader` or any iterable, one sample at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data as torch_data

from advbench.errors import ConfigError, check_argument
from advbench.images.datasets.tensor_decoding import CHANNEL_COUNTS, to_array

IMAGE_KEYS = ("pixel_values", "image", "images", "img", "input", "inputs", "x")
LABEL_KEYS = ("label", "labels", "target", "targets", "fine_label", "class", "y")
# The number of samples that are read twice, to detect random augmentation.
AUGMENTATION_PROBE_COUNT = 16

# An image and its label, which is None if it is unlabeled.
Sample = tuple[Any, Any]


@dataclass(frozen=True)
class SampleStream:
    """The samples of one pass over the data.

    Attributes:
        indices: Each sample's index in its dataset. None numbers them in the order of `samples`.
        repeated_samples: A separate pass over the first samples, if the data has random access.
        class_names: The names that the dataset declares for its integer labels.
    """

    samples: Iterable[Sample]
    indices: Sequence[int] | None = None
    repeated_samples: Iterable[Sample] = ()
    class_names: Sequence[str] | None = None
    notes: Sequence[str] = ()


def open_sample_stream(data: Any, labels: Any, limit: int | None) -> SampleStream:
    """At most `limit` samples of `data`. Random selections use torch's global generator."""
    if labels is not None or _is_array(data):
        check_argument(
            _is_array(data) or (isinstance(data, list | tuple) and all(map(_is_image, data))),
            "labels",
            f"data must then be a tensor, array or list of images, got {type(data).__name__}",
        )
        if _is_array(data) and _is_single_image(data, labels):
            raise ConfigError(
                "data",
                f"shape {tuple(data.shape)} is one image; pass data[None], with a list of one "
                "label if it has any. For grayscale images, use shape (N, 1, H, W)",
            )
        check_argument(
            not _is_array(data) or data.ndim == 4 or (data.ndim == 3 and data.shape[2] != 3),
            "data",
            "images must have shape (N, C, H, W), (N, H, W, C) or (N, H, W)",
        )
        return SampleStream(islice(_split_batch(data, labels), limit))
    if isinstance(data, Mapping) or _is_pair(data):
        return open_sample_stream(*_unpack_item(data), limit)
    if isinstance(data, torch_data.DataLoader):
        return _open_loader(data, limit)
    if _is_map_style(data):
        indices = range(len(data))[:limit]
        return SampleStream(
            (_unpack_item(data[index]) for index in indices),
            indices,
            (_unpack_item(data[index]) for index in indices[:AUGMENTATION_PROBE_COUNT]),
            _get_class_names(data),
        )
    check_argument(
        isinstance(data, Iterable),
        "data",
        f"expected a DataLoader, Dataset, ImageSet, path or tensors, got {type(data).__name__}",
    )
    return SampleStream(islice(_iterate_samples(data, is_batched=None), limit))


def _open_loader(loader: torch_data.DataLoader[Any], limit: int | None) -> SampleStream:
    """Read a map-style dataset in index order, so that neither shuffling nor batching matters."""
    is_batched = True if loader.batch_sampler is not None else None
    has_custom_iteration = type(loader).__iter__ is not torch_data.DataLoader.__iter__
    if has_custom_iteration or not is_batched or not _is_map_style(loader.dataset):
        notes = []
        if loader.drop_last:
            notes.append("The loader has drop_last=True, so an incomplete last batch was omitted.")
        return SampleStream(islice(_iterate_samples(loader, is_batched), limit), notes=notes)

    indices = sorted(_list_sampler_indices(loader)[:limit])

    def read_samples(sample_indices: list[int], worker_count: int) -> Iterator[Sample]:
        ordered_loader = torch_data.DataLoader(
            loader.dataset,
            batch_size=loader.batch_size or 1,
            sampler=sample_indices,
            num_workers=worker_count,
            collate_fn=loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context if worker_count else None,
        )
        yield from _iterate_samples(ordered_loader, is_batched=True)

    # A dataset with a `worker_init_fn` may be readable only in a worker.
    probe_worker_count = min(loader.num_workers, 1) if loader.worker_init_fn else 0
    return SampleStream(
        read_samples(indices, loader.num_workers),
        indices,
        read_samples(indices[:AUGMENTATION_PROBE_COUNT], probe_worker_count),
        _get_class_names(loader.dataset),
    )


def _list_sampler_indices(loader: torch_data.DataLoader[Any]) -> list[int]:
    """One epoch's indices, with those that `drop_last` omits. A sampler's generator is not used."""
    sampler: Any = chain.from_iterable(loader.batch_sampler or ())
    if type(loader.batch_sampler) is torch_data.BatchSampler:
        sampler = loader.batch_sampler.sampler
    if type(sampler) is torch_data.RandomSampler:
        sampler = torch_data.RandomSampler(sampler.data_source, sampler.replacement, len(sampler))
    elif type(sampler) is torch_data.SubsetRandomSampler:
        sampler = torch_data.SubsetRandomSampler(sampler.indices)
    indices = [int(index) for index in sampler]
    check_argument(
        len(set(indices)) == len(indices),
        "data",
        "the loader's sampler repeats samples, which invalidates intervals; pass loader.dataset",
    )
    return indices


def _iterate_samples(items: Iterable[Any], is_batched: bool | None) -> Iterator[Sample]:
    """If `is_batched` is None, the shape of the first item determines it."""
    for item in items:
        images, labels = _unpack_item(item)
        if is_batched is None:
            is_batched = _is_batch(images)
        if is_batched:
            yield from _split_batch(images, labels)
        else:
            yield images, labels


def _unpack_item(item: Any) -> Sample:
    """The image and label of a sample, or the images and labels of a batch."""
    if isinstance(item, Mapping):
        image_key = next((key for key in IMAGE_KEYS if key in item), None)
        if image_key is None:
            raise ConfigError("data", f"an item has the keys {[*item]}, but none of {IMAGE_KEYS}")
        return item[image_key], next((item[key] for key in LABEL_KEYS if key in item), None)
    if isinstance(item, list | tuple) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _split_batch(images: Any, labels: Any) -> Iterator[Sample]:
    if labels is None:
        return zip(images, repeat(None))
    if isinstance(labels, torch.Tensor):
        labels = to_array(labels)
    is_scalar = _is_scalar(labels)
    label_count = 1 if is_scalar else len(labels)
    check_argument(
        not is_scalar and label_count == len(images),
        "labels",
        f"got {label_count} for a batch of {len(images)} images; the first axis must index samples",
    )
    return zip(images, labels, strict=True)


def _get_class_names(dataset: Any) -> list[str] | None:
    """The `classes` of a torchvision dataset, unless a `target_transform` renumbers them.

    Raises:
        ConfigError: If the members of a `ConcatDataset` have different classes.
    """
    while isinstance(dataset, torch_data.Subset):
        dataset = dataset.dataset
    if isinstance(dataset, torch_data.ConcatDataset):
        first_names, *other_names = map(_get_class_names, dataset.datasets)
        for index, member_names in enumerate(other_names, start=1):
            check_argument(
                member_names == first_names,
                "data",
                f"members 0 and {index} of the ConcatDataset have different classes "
                f"({first_names!s:.200} and {member_names!s:.200}), so a label is ambiguous; "
                "evaluate each member separately, or number their labels alike and give each "
                "the same `classes` attribute",
            )
        return first_names
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return None
    return [*names] if names and all(isinstance(name, str) for name in names) else None


def _is_map_style(data: Any) -> bool:
    """Lists are excluded, as they may hold batches."""
    if isinstance(data, torch_data.IterableDataset | list | tuple):
        return False
    return isinstance(data, Sized) and hasattr(data, "__getitem__")


def _is_pair(data: Any) -> bool:
    """Whether `data` is (images, labels), as opposed to two images, samples or batches."""
    if not isinstance(data, list | tuple) or len(data) != 2:
        return False
    images, labels = data
    if _is_array(images):
        return images.ndim > 2 and not (_is_array(labels) and labels.ndim > 2)
    is_image_list = isinstance(images, list | tuple) and all(map(_is_image, images))
    return is_image_list and not (isinstance(labels, list | tuple) and any(map(_is_image, labels)))


def _is_batch(images: Any) -> bool:
    if not _is_array(images):
        return isinstance(images, list | tuple)
    if images.ndim == 3:
        return images.shape[0] not in CHANNEL_COUNTS and images.shape[2] not in CHANNEL_COUNTS
    return images.ndim > 3


def _is_single_image(images: Any, labels: Any) -> bool:
    """Whether an array is one image, as opposed to (N, H, W) images with N `labels`."""
    if images.ndim != 3:
        return images.ndim == 2 and labels is not None and _is_scalar(labels)
    if labels is not None and _is_scalar(labels):
        return images.shape[0] in CHANNEL_COUNTS or images.shape[2] in CHANNEL_COUNTS
    return images.shape[0] == 3 and (labels is None or len(labels) == 1)


def _is_scalar(labels: Any) -> bool:
    return (
        isinstance(labels, str) or not isinstance(labels, Sized) or getattr(labels, "ndim", 1) == 0
    )


def _is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _is_image(value: Any) -> bool:
    return isinstance(value, Image.Image) or (_is_array(value) and value.ndim in (2, 3))
