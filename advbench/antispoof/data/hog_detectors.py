"""dlib's frontal face detector, with a configurable HOG cell size and pyramid depth."""

import functools
import threading

import dlib

# The cell size in pixels for which dlib's five filters were trained, and their side in cells.
CELL_SIZE = 8
WINDOW_CELL_COUNT = 10
DEFAULT_MAX_PYRAMID_LEVELS = 1000

_thread_state = threading.local()
_loading_lock = threading.Lock()


def get_detector(cell_size: int, max_pyramid_levels: int = 1) -> dlib.fhog_object_detector:
    """The calling thread's detector for windows of `WINDOW_CELL_COUNT` × `cell_size` pixels."""
    # A detector stores the image that it processes, so each thread needs its own.
    detectors = vars(_thread_state)
    key = f"detector_{cell_size}_{max_pyramid_levels}"
    if key not in detectors:
        detectors[key] = _build_detector(cell_size, max_pyramid_levels)
    return detectors[key]


def _build_detector(cell_size: int, max_pyramid_levels: int) -> dlib.fhog_object_detector:
    """dlib's Python API has no setter for the scanner, so this edits the serialized state."""
    with _loading_lock:
        state = _load_default_state()
    default_header = _serialize_header(CELL_SIZE, DEFAULT_MAX_PYRAMID_LEVELS)
    if not state.startswith(default_header):
        raise RuntimeError(f"dlib {dlib.__version__} has an unsupported detector serialization")
    state = _serialize_header(cell_size, max_pyramid_levels) + state.removeprefix(default_header)
    detector = dlib.fhog_object_detector.__new__(dlib.fhog_object_detector)
    detector.__setstate__((state,))
    return detector


@functools.cache
def _load_default_state() -> bytes:
    """Cached, because dlib decompresses the filters for half a second on every call."""
    return dlib.get_frontal_face_detector().__getstate__()[0]


def _serialize_header(cell_size: int, max_pyramid_levels: int) -> bytes:
    """The first fields of a serialized `object_detector<scan_fhog_pyramid>`."""
    detector_version, scanner_version = 2, 1
    empty_feature_array = (0, 0)
    padding = 0
    window_size = WINDOW_CELL_COUNT * cell_size
    fields = (
        *(detector_version, scanner_version, *empty_feature_array),
        *(cell_size, padding, window_size, window_size, max_pyramid_levels),
    )
    return b"".join(map(_serialize_integer, fields))


def _serialize_integer(value: int) -> bytes:
    length = max(1, (value.bit_length() + 7) // 8)
    return bytes([length]) + value.to_bytes(length, "little")
