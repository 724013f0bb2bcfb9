"""The category, subject and official split of each file, parsed from its path."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from advbench.antispoof.data.dataset import LIVE
from advbench.antispoof.data.frames import get_mask_path, list_media_files
from advbench.antispoof.data.records import SPLIT_NAMES, UNTYPED_SPOOF, MediaRecord
from advbench.errors import ConfigError, InputError, check_argument

CASIA_FILE_STEMS = {
    LIVE: ("1", "2", "hr_1"),
    "warped": ("3", "4", "hr_2"),
    "cut": ("5", "6", "hr_3"),
    "replay": ("7", "8", "hr_4"),
}
OULU_CATEGORIES = (LIVE, "print", "print", "replay", "replay")
MSU_CATEGORIES = {
    None: LIVE,
    "printed_photo": "print",
    "ipad_video": "replay",
    "iphone_video": "replay",
}
GENERIC_LAYOUT = "live/ and spoof/TYPE/"
# A directory with one of these names contradicts the assumption that all files are live.
SPOOF_DIRECTORY = re.compile(r"(^|/)(spoof|fake|attack|impost[eo]r|print|replay)s?/")
# With fewer distinct file name prefixes than this, they are not taken as subjects.
MIN_INFERRED_SUBJECTS = 3


def _parse_nuaa(file: str, path: str) -> MediaRecord | None:
    match = re.search(r"/(client|imposter)(?:raw|face)/(\d+)/[^/]+$", path)
    return match and MediaRecord(file, LIVE if match[1] == "client" else "print", match[2])


def _parse_oulu(file: str, path: str) -> MediaRecord | None:
    match = re.search(r"/(train|dev|test)_files/\d+_\d+_(\d+)_([1-5])\.\w+$", path)
    return match and MediaRecord(file, OULU_CATEGORIES[int(match[3]) - 1], match[2], match[1])


def _parse_casia(file: str, path: str) -> MediaRecord | None:
    match = re.search(r"/(train|test)_release/(\d+)/([1-8]|hr_[1-4])\.\w+$", path)
    if not match:
        return None
    split, number, stem = match.groups()
    category = next(name for name, stems in CASIA_FILE_STEMS.items() if stem in stems)
    # Subject numbers restart at 1 in the test split, for different people.
    return MediaRecord(file, category, f"{split} {number}", split)


def _parse_replay_attack(file: str, path: str) -> MediaRecord | None:
    match = re.search(
        r"/(train|devel|test)/(?:real|attack/(?:fixed|hand))"
        r"/(?:attack_([a-z]+)_)?client(\d+)([^/]*)$",
        path,
    )
    if not match:
        return None
    split, device, subject, details = match.groups()
    category = "print" if device else LIVE
    if device and device != "print":
        category = "replay" if "_video" in details else "digital_photo"
    return MediaRecord(file, category, subject, SPLIT_NAMES[split])


def _parse_celeba_spoof(file: str, path: str) -> MediaRecord | None:
    match = re.search(r"/(train|test)/(\d+)/(live|spoof)/[^/]+$", path)
    return match and MediaRecord(file, match[3], match[2], match[1])


def _parse_msu(file: str, path: str) -> MediaRecord | None:
    match = re.search(
        r"/(?:real|attack)_client(\d+)_(?:android|laptop)_sd_"
        r"(?:(printed_photo|ipad_video|iphone_video)_)?scene\d+[^/]*$",
        path,
    )
    if not match or match[0].startswith("/real") == bool(match[2]):
        return None
    return MediaRecord(file, MSU_CATEGORIES[match[2]], match[1])


def _parse_fapa(file: str, path: str) -> MediaRecord | None:
    match = re.search(r"/p(\d+)_\d+_([0-4])\.\w+$", path)
    return match and MediaRecord(file, LIVE if match[2] == "0" else "replay", match[1])


def _parse_generic(file: str, _path: str) -> MediaRecord | None:
    """`live/[SUBJECT/]...` and `spoof/TYPE/[SUBJECT/]...`, which includes SiW-Mv2."""
    directories = iter(PurePosixPath(file.lower()).parent.parts)
    category = next(directories, None)
    if category == "spoof":
        category = next(directories, UNTYPED_SPOOF)
        if category == LIVE:
            return None
    elif category != LIVE:
        return None
    return MediaRecord(file, category, next(directories, None))


def _parse_split_tree(file: str, path: str) -> MediaRecord | None:
    """The generic layout below `train/`, `dev/` and `test/`."""
    directory, _, remainder = file.partition("/")
    split = SPLIT_NAMES.get(directory.lower())
    record = _parse_generic(remainder, path)
    return record._replace(file=file, split=split) if record and split else None


# Each parser takes the relative path and the lowercase absolute path; None means no match.
LAYOUT_PARSERS = {
    "NUAA": _parse_nuaa,
    "OULU-NPU": _parse_oulu,
    "CASIA-FASD": _parse_casia,
    "Replay-Attack": _parse_replay_attack,
    GENERIC_LAYOUT: _parse_generic,
    "SPLIT/live/ and SPLIT/spoof/TYPE/": _parse_split_tree,
    "CelebA-Spoof": _parse_celeba_spoof,
    # These match file names only, so directories that give labels take precedence.
    "MSU-MFSD": _parse_msu,
    "FAPA": _parse_fapa,
}


def scan_dataset(root: Path, *, assume_live: bool = False) -> tuple[str, list[MediaRecord]]:
    """Return the name of the layout that matches the most files under `root`, and their records.

    Args:
        assume_live: If no file matches a layout, read `[SUBJECT/]...` as live files.

    Raises:
        InputError: If any image or video does not match that layout.
    """
    check_argument(root.is_dir(), "data.path", f"{root} is not a directory")
    files = list_media_files(root)
    mask_files = {get_mask_path(Path(file)).as_posix() for file in files}
    # Replay-Attack's enrollment videos belong to no split.
    files = [f for f in files if f not in mask_files and not f.lower().startswith("enroll/")]
    absolute_root = root.resolve().as_posix()
    parsed = {
        layout: [parse(file, f"{absolute_root}/{file}".lower()) for file in files]
        for layout, parse in LAYOUT_PARSERS.items()
    }
    layout = min(parsed, key=lambda layout: parsed[layout].count(None))
    records = [record for record in parsed[layout] if record]
    if files and not records and assume_live:
        return "live files", _infer_subjects([_parse_live_file(file) for file in files])
    if not records:
        raise InputError(
            f"{root} has no images or videos in a known layout: {', '.join(parsed)}; for another "
            "layout, set data.path to a CSV manifest"
        )
    if len(records) < len(files):
        file = files[parsed[layout].index(None)]
        raise InputError(f"{root} has the layout {layout}, in which {file} has no label")
    return layout, _infer_subjects(records)


def _parse_live_file(file: str) -> MediaRecord:
    if SPOOF_DIRECTORY.search(file.lower()):
        raise InputError(f"{file} is in a directory of spoofs; data.path must hold live faces only")
    subject, separator, _ = file.lower().partition("/")
    return MediaRecord(file, LIVE, subject if separator else None)


def name_datasets(paths: Sequence[Path]) -> list[str]:
    """Distinct names: each path's last component, with its parents if the names would collide."""
    components = [Path(os.path.normpath(path.absolute())).parts[1:] for path in paths]
    for length in range(1, max(map(len, components)) + 1):
        names = ["-".join(parts[-length:]) for parts in components]
        if len(set(names)) == len(names):
            return names
    raise ConfigError("data.path", "lists a dataset twice")


def _infer_subjects(records: list[MediaRecord]) -> list[MediaRecord]:
    """Take missing subjects from file name prefixes (`anna_3.jpg`), where those are plausible."""
    prefixes = {
        record: re.split(r"[-_ ]", PurePosixPath(record.file).stem.lower())[0]
        for record in records
        if record.subject is None
    }
    live_records = [record for record in records if record.category == LIVE]
    live_subjects = {record.subject or prefixes[record] for record in live_records}
    spoof_types = {record.category for record in records} - {LIVE}
    if name := min(live_subjects & spoof_types, default=None):
        raise InputError(f"{name} is a subject, not a spoof type; use spoof/TYPE/{name}/")
    are_prefixes_subjects = live_subjects.issuperset(prefixes.values())
    if len(prefixes) == len(records):
        is_count_plausible = MIN_INFERRED_SUBJECTS <= len(live_subjects) < len(live_records)
        if not (are_prefixes_subjects and is_count_plausible):
            return records
    elif not are_prefixes_subjects:
        file = next(iter(prefixes)).file
        raise InputError(
            f"{file} is not in a subject directory, unlike other files; move it to one"
        )
    return [
        r._replace(subject=prefixes[r], is_subject_inferred=True) if r in prefixes else r
        for r in records
    ]
