import json
from pathlib import Path

import pytest

from advbench.antispoof.data.layouts import scan_dataset
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.official_protocols import apply_official_protocol
from advbench.antispoof.data.records import DatasetListing
from advbench.errors import InputError
from tests.antispoof.datasets import create_empty_files

SIW_FILES = [
    *(f"Live/Live_{number}.mov" for number in (1, 2, 3)),
    *(f"Spoof/{name}/{name}_{number}.mov" for name in ("Paper", "Replay") for number in (1, 2)),
]
SIW_LISTS = {
    "lists/trainlist_live.txt": "Live_1\nLive_2\nLive_9\n",
    "lists/trainlist_all.txt": "Paper_1\nReplay_1\nPaper_1\n",
    "lists/testlist_live.txt": "Live_2\n",
    "lists/testlist_all.txt": "Paper_2\nReplay_2\n",
}


def list_dataset(files, metadata, protocol=None):
    root = create_empty_files([*files, *metadata])
    for name, text in metadata.items():
        (root / name).write_text(text)
    return apply_official_protocol(DatasetListing(root, *scan_dataset(root)), protocol)


def get_stems(listing, split):
    return {Path(record.file).stem for record in listing.records if record.split == split}


@pytest.mark.parametrize(
    ("protocol", "template"),
    [("oulu_1", "Protocol_1/{}.txt"), ("oulu_4_2", "Protocol_4/{}_2.txt")],
)
def test_oulu_protocol_selects_the_listed_videos(protocol, template):
    stems = {"Train": "1_1_01_1", "Dev": "1_1_21_2", "Test": "2_3_36_4"}
    files = [f"{split}_files/{stem}.avi" for split, stem in stems.items()]
    lists = {f"Protocols/{template.format(s)}": f"-1,{stem}\r\n" for s, stem in stems.items()}
    listing = list_dataset([*files, "Test_files/1_1_36_1.avi"], lists, protocol)
    assert sorted(record.file for record in listing.records) == sorted(files)
    with pytest.raises(InputError, match=r"Protocol_2/Train\.txt"):
        list_dataset(files, lists, "oulu_2")


def test_replay_attack_protocol_keeps_live_videos_and_the_listed_attacks():
    files, lists = [], {}
    for client, split in enumerate(("train", "devel", "test")):
        live = f"{split}/real/client00{client}_session01_webcam_authenticate_adverse_1.mov"
        video = f"{split}/attack/hand/attack_mobile_client00{client}_session01_mobile_video_a.mov"
        files += [live, video, video.replace("video", "photo")]
        lists[f"protocols/real-{split}.txt"] = live
        lists[f"protocols/attack-video-allsupports-{split}.txt"] = video
    records = list_dataset(files, lists, "replay_video").records
    assert sorted(record.category for record in records) == ["live"] * 3 + ["replay"] * 3


def test_siw_lists_apply_by_default_and_state_their_limitations():
    listing = list_dataset(SIW_FILES, SIW_LISTS)
    assert get_stems(listing, "train") == {"Live_1", "Paper_1", "Replay_1"}
    assert get_stems(listing, "test") == {"Live_2", "Paper_2", "Replay_2"}
    for text in (
        "may share a person",
        "1 files in two splits",
        "1 of the 7 files",
        "selects 6 of the 7",
    ):
        assert text in " ".join(listing.notes)


def test_siw_protocol_2_tests_on_every_video_of_the_unseen_type():
    listing = list_dataset(SIW_FILES, SIW_LISTS, "siw_2_paper")
    assert get_stems(listing, "train") == {"Live_1", "Replay_1"}
    assert get_stems(listing, "test") == {"Live_2", "Paper_1", "Paper_2"}


def test_protocol_of_another_dataset_is_rejected():
    with pytest.raises(InputError, match="not a protocol of any dataset"):
        FaceDataConfig(path=create_empty_files(SIW_FILES), protocol="oulu_1").load(32)


def test_celeba_spoof_has_types_and_no_test_subject_in_training():
    types = {
        "Data/train/1/live/0.jpg": 0,
        "Data/train/1/spoof/1.jpg": 3,
        "Data/train/2/live/2.jpg": 0,
        "Data/test/2/spoof/3.png": 9,
    }
    labels = {file: [0] * 40 + [code, 0, 0, int(code > 0)] for file, code in types.items()}
    listing = list_dataset(types, {"metas/intra_test/train_label.json": json.dumps(labels)})
    assert [record[1:4] for record in listing.records] == [
        ("phone", "2", "test"),
        ("live", "1", "train"),
        ("a4", "1", "train"),
    ]
    assert "subjects of the test split" in listing.notes[0]
