"""The trace set: traces and their per-trace metadata, validated and read in batches."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, Protocol

import numpy as np

from advbench.errors import MAX_LISTED_NAMES, InputError, check_argument
from advbench.results import Lines
from advbench.validation import PositiveInt, validate_ranges

Field = Literal["inputs", "labels", "keys"]

MAX_SAMPLES = 2**24
VALUES_PER_BATCH = 2**24
MAX_LOADED_VALUES = 2**31
MAX_FIELD_VALUES = 2**29
# Instruments write 9.9e37 for a sample that is over range, and 9.91e37 for a missing one.
MAX_AMPLITUDE = 1e15


class Sliceable(Protocol):
    """An array that can be sliced along its first axis, such as an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


class TraceSet:
    """Side-channel traces, with one row of each field per trace.

    Args:
        traces: (N, samples) values of any real dtype, or a single (samples,) trace.
        inputs: (N, ...) plaintexts or network inputs.
        labels: (N, ...) class names, class indices or one-hot rows.
        keys: (N, bytes) keys, or one key for all traces.
        class_names: The name of each class index.
        source: The path or simulator, for messages and provenance.
        simulated: Whether a simulator produced the traces.
        secret: A simulated device's parameters, as the ground truth for metrics.
        limit: Keep only this many leading traces.
        window: Keep only the samples [start, stop).
        array_names: The arrays at `source`, which the error for a missing field lists.

    Attributes:
        samples: The number of samples per trace, within the window.
        first_sample: The start of the window.
    """

    @validate_ranges
    def __init__(
        self,
        traces: Sliceable,
        *,
        inputs: Sliceable | None = None,
        labels: Sliceable | None = None,
        keys: Sliceable | None = None,
        class_names: Sequence[str] | None = None,
        source: str = "arrays",
        simulated: bool = False,
        secret: Any = None,
        limit: PositiveInt | None = None,
        window: Sequence[int] | None = None,
        array_names: Sequence[str] | None = None,
    ) -> None:
        if len(traces.shape) == 1:
            traces = load_array(traces, f"{source}: the single trace", MAX_SAMPLES)[None]
        if len(traces.shape) != 2 or 0 in traces.shape:
            raise InputError(f"{source}: traces must be (traces, samples), not {traces.shape}")
        stored_count, length = traces.shape
        if length > MAX_SAMPLES:
            raise InputError(
                f"{source}: {length:,} samples per trace; the limit is {MAX_SAMPLES:,}"
            )
        window = (0, length) if window is None else window
        check_argument(
            len(window) == 2 and 0 <= window[0] < window[1] <= length,
            "window",
            f"{list(window)} is not [start,stop] within the traces' {length} samples",
        )
        self.first_sample = window[0]
        self.sample_count = window[1] - window[0]
        self.class_names = class_names
        self.source = source
        self.simulated = simulated
        self.secret = secret
        self._traces = traces
        self._fields = {"inputs": inputs, "labels": labels, "keys": keys}
        self._array_names = array_names
        self._trace_count = min(stored_count, limit or stored_count)
        self._sha256: str | None = None

    def __len__(self) -> int:
        return self._trace_count

    def has_field(self, name: Field) -> bool:
        return self._fields[name] is not None

    def field(self, name: Field) -> np.ndarray:
        """The (N, columns) values of a field. A single key is repeated for each trace."""
        array = self._fields[name]
        if array is None:
            raise build_missing_array_error(self.source, name, self._array_names)
        shape = array.shape
        if not shape:
            raise InputError(f"{self.source}: the {name} must be an array, not a scalar")
        stored_count, length = self._traces.shape
        description = f"{self.source}: the array of {name}"
        is_column = shape[1:] == (1,) and shape[0] != stored_count
        if name == "keys" and (len(shape) == 1 or shape[0] == 1 or is_column):
            check_size((len(self), math.prod(shape)), description, MAX_FIELD_VALUES)
            return np.tile(self._validate_values(array[:], name).ravel(), (len(self), 1))
        if shape == (1, stored_count):  # MATLAB stores a vector as a matrix with one row.
            array = load_array(array, description, MAX_FIELD_VALUES).T
        if array.shape[0] != stored_count:
            message = f"{self.source} has {stored_count} traces but {array.shape[0]} {name}"
            if array.shape[0] == length and stored_count > 1:
                message += "; if each column is a trace, add data.transpose=true"
            raise InputError(message)
        if 0 in shape:
            raise InputError(f"{description} is empty")
        check_size((len(self), *array.shape[1:]), description, MAX_FIELD_VALUES)
        return self._validate_values(array[: len(self)], name).reshape(len(self), -1)

    def batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each batch's slice of trace indices, and its (batch size, samples) traces."""
        batch_size = max(1, VALUES_PER_BATCH // self._traces.shape[1])
        window = slice(self.first_sample, self.first_sample + self.sample_count)
        digest = hashlib.sha256()
        for start in range(0, len(self), batch_size):
            batch_slice = slice(start, min(start + batch_size, len(self)))
            batch = np.asarray(self._traces[batch_slice])[:, window]
            batch = self._validate_values(batch, "traces", start)
            if self._sha256 is None:
                digest.update(batch.data)
            yield batch_slice, batch
        self._sha256 = self._sha256 or digest.hexdigest()

    def load(self, count: int | None = None) -> np.ndarray:
        """The first `count` traces, or all, as one (count, samples) array."""
        count = min(count or len(self), len(self))
        if count * self.sample_count > MAX_LOADED_VALUES:
            raise InputError(
                f"{self.source}: {count:,} × {self.sample_count:,} samples are more than the "
                f"{MAX_LOADED_VALUES:,} that can be loaded; set data.limit or data.window"
            )
        batches = []
        for batch_slice, batch in self.batches():
            batches.append(batch)
            # After the last batch, the generator must finish, so that it stores the hash.
            if count <= batch_slice.stop < len(self):
                break
        return np.concatenate(batches)[:count]

    def describe(self) -> dict[str, Any]:
        """The provenance. `sha256` is None until all traces have been read."""
        shape = {"traces": len(self), "samples": self.sample_count}
        return {"source": self.source, "simulated": self.simulated, **shape, "sha256": self._sha256}

    def get_sample_indices(self) -> np.ndarray:
        """The (samples,) indices of the window's samples in the stored traces."""
        return self.first_sample + np.arange(self.sample_count)

    def plot_over_time(
        self, quantity: str, curves: Mapping[str, np.ndarray], levels: Sequence[float] = ()
    ) -> Lines:
        """A plot of (samples,) `curves` by sample index, with reference lines at `levels`."""
        return Lines("sample", quantity, self.get_sample_indices(), curves, reference_lines=levels)

    def summarize(self) -> str:
        """One sentence on the size and source of the trace set, for a result's notes."""
        origin = "simulated traces" if self.simulated else f"traces from {self.source}"
        return f"{len(self):,} {origin}, of {self.sample_count:,} samples each."

    def _validate_values(self, values: Any, name: str, first_row: int = 0) -> np.ndarray:
        """Return `values` as finite numbers in native byte order or, for labels, as strings."""
        values = np.asarray(values)
        kind = values.dtype.kind
        if name == "labels" and kind in "OSU":
            try:
                return values if kind == "U" else np.char.decode(values.astype("S"))
            except ValueError:
                raise InputError(f"{self.source}: the labels are not UTF-8 strings") from None
        if kind not in "biuf":
            expected = "numbers" if name in ("traces", "labels") else "numbers or hex bytes"
            raise InputError(f"{self.source}: the {name} are not {expected}")
        if kind == "f" and not (is_finite := np.isfinite(values)).all():
            row = first_row + np.argwhere(~is_finite)[0, 0]
            raise InputError(
                f"{self.source}: the {name} contain NaN or infinity, first in row {row} (from 0)"
            )
        if name == "traces" and kind == "f":
            peaks = np.maximum(values.max(1), -values.min(1)).astype(np.float64)
            if peaks.max() > MAX_AMPLITUDE:
                raise InputError(
                    f"{self.source}: trace {first_row + peaks.argmax()} (from 0) reaches "
                    f"{peaks.max():.3g}, an instrument's sentinel for a sample that is over range"
                )
        return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def load_array(array: Sliceable, description: str, limit: int = MAX_LOADED_VALUES) -> np.ndarray:
    """Read all of `array` into memory, unless it has more than `limit` values."""
    check_size(array.shape, description, limit)
    return np.asarray(array[:])


def check_size(shape: Sequence[int], description: str, limit: int = MAX_LOADED_VALUES) -> None:
    """Reject a shape of more than `limit` values, before the array is allocated."""
    if math.prod(shape) > limit:
        raise InputError(f"{description} has shape {tuple(shape)}; the limit is {limit:,} values")


def build_missing_array_error(
    source: object, name: str, array_names: Iterable[str] | None
) -> InputError:
    """The error for a missing array `name`. `array_names` is None if `source` is not a file."""
    if array_names is None:
        return InputError(f"{source} has no {name}")
    return InputError(
        f"{source} has no {name}; name the array, or its file, with data.{name}=NAME. "
        f"Found: {join_names(array_names)}"
    )


def join_names(names: Iterable[str]) -> str:
    """The first of `names`, for an error message."""
    return ", ".join(islice(names, MAX_LISTED_NAMES)) or "nothing"
