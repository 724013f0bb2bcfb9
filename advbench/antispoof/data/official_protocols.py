"""The lists and label files that come with OULU-NPU, Replay-Attack, SiW-Mv2 and CelebA-Spoof."""

import json
import re
from pathlib import Path, PurePosixPath

from advbench.antispoof.data.dataset import LIVE
from advbench.antispoof.data.layouts import GENERIC_LAYOUT
from advbench.antispoof.data.records import UNTYPED_SPOOF, DatasetListing
from advbench.errors import ConfigError, InputError, check_argument, suggest_name

PROTOCOL_NAME = re.compile(r"oulu_([12]|[34]_[1-6])|replay_[a-z]+|siw_([13]|2_\w+)")
PROTOCOL_LAYOUTS = {"oulu": "OULU-NPU", "replay": "Replay-Attack", "siw": GENERIC_LAYOUT}
SIW_LISTS = {
    "train": ["trainlist_live.txt", "trainlist_all.txt"],
    "test": ["testlist_live.txt", "testlist_all.txt"],
}
SIW_DOMAINS = ("A_pretrain", "B_spoof", "C_race", "D_age", "E_ill")
SIW_NOTE = (
    "SiW-Mv2's lists name videos and not people, and it has more videos than people, so its "
    "official splits may share a person."
)
# The position of the spoof type in a CelebA-Spoof label vector, and the names of its values.
CELEBA_TYPE_INDEX = 40
CELEBA_TYPES = (
    *(LIVE, "photo", "poster", "a4", "face_mask", "upper_body_mask", "region_mask"),
    *("pc", "pad", "phone", "3d_mask"),
)


def is_protocol_for(protocol: str, listing: DatasetListing) -> bool:
    """Whether `protocol` is one of the dataset in `listing`."""
    family = protocol.partition("_")[0]
    if listing.layout != PROTOCOL_LAYOUTS[family]:
        return False
    return family != "siw" or any(
        re.fullmatch(r"live/live_\d+\.\w+", record.file.lower()) for record in listing.records
    )


def apply_official_protocol(listing: DatasetListing, protocol: str | None) -> DatasetListing:
    """Select and label the files of `listing` as its dataset's own metadata specifies.

    Args:
        protocol: Ignored if it belongs to another dataset. SiW-Mv2 defaults to "siw_1" if its
            lists are present, and the others to all of their files.
    """
    if listing.layout == "CelebA-Spoof":
        return _remove_shared_subjects(_read_celeba_types(listing))
    if protocol and is_protocol_for(protocol, listing):
        return _select_listed_files(listing, protocol)
    if is_protocol_for("siw_1", listing) and _find_files(listing.root, SIW_LISTS["test"][0]):
        return _select_listed_files(listing, "siw_1")
    return listing


def _get_list_names(protocol: str) -> dict[str, list[str]]:
    """The trailing path components of each split's list files."""
    family, variant, *fold = protocol.split("_", 2)
    if family == "oulu":
        return {
            split: [f"Protocol_{variant}/{'_'.join([split.title(), *fold])}.txt"]
            for split in ("train", "dev", "test")
        }
    if family == "replay":
        return {
            split: [f"real-{name}.txt", f"attack-{variant}-allsupports-{name}.txt"]
            for split, name in (("train", "train"), ("dev", "devel"), ("test", "test"))
        }
    if variant == "3":
        test_lists = [f"test_{domain}.txt" for domain in SIW_DOMAINS]
        return {"train": [f"train_{SIW_DOMAINS[0]}.txt"], "test": test_lists}
    return SIW_LISTS


def _find_files(root: Path, name: str) -> list[Path]:
    return sorted(root.rglob(name, case_sensitive=False, recurse_symlinks=False))


def _get_stem(file: str) -> str:
    return PurePosixPath(file.strip().lower()).stem


def _read_stems(root: Path, name: str, protocol: str) -> set[str]:
    """The file stems in the list `name`, whose lines are `[LABEL,][DIRECTORY/]STEM[.SUFFIX]`."""
    paths = _find_files(root, name)
    check_argument(paths, "data.protocol", f"{protocol} needs the list {name} under {root}")
    texts = {path.read_text(encoding="utf-8-sig", errors="replace") for path in paths}
    problem = f"{root} has {len(paths)} lists named {name} that differ; keep one"
    check_argument(len(texts) == 1, "data.protocol", problem)
    return {_get_stem(line.split(",")[-1]) for line in texts.pop().splitlines() if line.strip()}


def _select_listed_files(listing: DatasetListing, protocol: str) -> DatasetListing:
    splits_by_stem: dict[str, str] = {}
    shared_stems: set[str] = set()
    for split, names in _get_list_names(protocol).items():
        stems = {stem for name in names for stem in _read_stems(listing.root, name, protocol)}
        # SiW-Mv2's protocol III lists two videos for both training and testing.
        shared_stems |= stems & splits_by_stem.keys()
        splits_by_stem |= dict.fromkeys(stems, split)
    records = [
        record._replace(split=splits_by_stem.get(_get_stem(record.file), ""))
        for record in listing.records
    ]
    notes = [SIW_NOTE] if protocol.startswith("siw") else []
    if shared_stems:
        notes.append(
            f"{protocol} lists {len(shared_stems):,} files in two splits. Each is used only in "
            "the later one of training, development and test."
        )
    if absent_stems := splits_by_stem.keys() - {_get_stem(record.file) for record in records}:
        notes.append(
            f"{len(absent_stems):,} of the {len(splits_by_stem):,} files that {protocol} lists "
            "are absent."
        )
    if protocol.startswith("siw_2_"):
        # Protocol II tests on every video of one type, and trains on the other types' lists.
        spoof_type = protocol.removeprefix("siw_2_")
        spoof_types = sorted({record.category for record in records} - {LIVE})
        problem = f"{spoof_type} is not a spoof type; {suggest_name(spoof_type, spoof_types)}"
        check_argument(spoof_type in spoof_types, "data.protocol", problem)
        records = [
            record._replace(split="test") if record.category == spoof_type else record
            for record in records
            if record.category in (LIVE, spoof_type) or record.split == "train"
        ]
    records = [record for record in records if record.split]
    if not any(record.split == "test" for record in records):
        raise ConfigError("data.protocol", f"{listing.root} has no test file that {protocol} lists")
    notes.append(f"{protocol} selects {len(records):,} of the {len(listing.records):,} files.")
    return DatasetListing(listing.root, f"{listing.layout}, {protocol}", records, notes)


def _read_celeba_types(listing: DatasetListing) -> DatasetListing:
    """Take the spoof types from `metas/intra_test`, which is beside the directory `Data`."""
    # The layout ends in Data/SPLIT/ID/CLASS/FILE.
    first_path = listing.root.resolve() / listing.records[0].file
    label_directory = first_path.parents[3].parent / "metas" / "intra_test"
    types_by_key: dict[tuple[str, ...], str] = {}
    for path in sorted(label_directory.glob("*_label.json")):
        try:
            types_by_key |= {
                tuple(file.split("/")[-4:]): CELEBA_TYPES[labels[CELEBA_TYPE_INDEX]]
                for file, labels in json.loads(path.read_bytes()).items()
            }
        except ValueError, LookupError, TypeError, AttributeError:
            raise InputError(f"{path} does not map file paths to CelebA-Spoof's labels") from None
    root_parts = listing.root.resolve().parts
    records = []
    for record in listing.records:
        key = (*root_parts, *record.file.split("/"))[-4:]
        category = types_by_key.get(key, record.category)
        if (category == LIVE) != (record.category == LIVE):
            raise InputError(f"{label_directory} labels {record.file} as {category}")
        records.append(record._replace(category=category))
    notes = []
    if count := sum(record.category == UNTYPED_SPOOF for record in records):
        notes.append(f"{count:,} spoofs have no type in metas/intra_test, and form the type spoof.")
    return listing._replace(records=records, notes=notes)


def _remove_shared_subjects(listing: DatasetListing) -> DatasetListing:
    """Keep the official test split complete, and remove its subjects from the other splits."""
    test_subjects = {record.subject for record in listing.records if record.split == "test"}
    records = [r for r in listing.records if r.split == "test" or r.subject not in test_subjects]
    notes = [*listing.notes]
    if count := len(listing.records) - len(records):
        notes.append(
            f"{count:,} files of the official training split show subjects of the test split, "
            "and are excluded."
        )
    return listing._replace(records=records, notes=notes)
