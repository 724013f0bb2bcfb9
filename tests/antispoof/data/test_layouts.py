import pytest

from advbench.antispoof.data.layouts import scan_dataset
from advbench.errors import InputError
from tests.antispoof.datasets import create_empty_files


@pytest.mark.parametrize(
    "expected",
    [
        {
            "ClientRaw/0001/a.jpg": ("live", "0001", ""),
            "ImposterRaw/0001/a.jpg": ("print", "0001", ""),
        },
        {
            "Train_files/1_1_07_1.avi": ("live", "07", "train"),
            "Dev_files/6_3_21_4.avi": ("replay", "21", "dev"),
        },
        {
            "train_release/1/HR_1.avi": ("live", "train 1", "train"),
            "test_release/1/5.avi": ("cut", "test 1", "test"),
        },
        {
            "devel/real/client003_session01_webcam_authenticate_adverse_1.mov": (
                "live",
                "003",
                "dev",
            ),
            "test/attack/hand/attack_mobile_client009_session01_mobile_photo_adverse.mov": (
                "digital_photo",
                "009",
                "test",
            ),
            "test/attack/hand/attack_mobile_client009_session01_mobile_video_adverse.mov": (
                "replay",
                "009",
                "test",
            ),
            "test/attack/fixed/attack_print_client009_session01_highdef_photo_adverse.mov": (
                "print",
                "009",
                "test",
            ),
        },
        {
            "train/live/ann/1.png": ("live", "ann", "train"),
            "Val/spoof/print/bob/1.png": ("print", "bob", "dev"),
            "test/live/cy/1.png": ("live", "cy", "test"),
        },
        {
            "Live/Live_1.mov": ("live", None, ""),
            "Live/Live_2.mov": ("live", None, ""),
            "Spoof/Mask_HalfMask/Mask_HalfMask_1.mov": ("mask_halfmask", None, ""),
            "Spoof/Paper/Paper_1.mov": ("paper", None, ""),
        },
        {
            "real/real_client002_android_SD_scene01.mp4": ("live", "002", ""),
            "attack/attack_client002_laptop_SD_ipad_video_scene01.mov": ("replay", "002", ""),
            "attack/attack_client003_android_SD_printed_photo_scene01.jpg": ("print", "003", ""),
        },
        {"p07_10_0.mp4": ("live", "07", ""), "p07_21_3.mp4": ("replay", "07", "")},
        {"live/Ann/1.JPG": ("live", "ann", ""), "spoof/print/ann/1.mp4": ("print", "ann", "")},
        {f"live/{subject}_{n}.png": ("live", subject, "") for subject in "abc" for n in (1, 2)},
        {f"live/{subject}_{n}.png": ("live", None, "") for subject in "abc" for n in (1, 2)}
        | {"spoof/print/print_a.png": ("print", None, "")},
    ],
)
def test_labels_are_parsed_from_paths(expected):
    _, records = scan_dataset(create_empty_files([*expected, "readme.txt"]))
    assert {r.file: (r.category, r.subject, r.split) for r in records} == expected


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["a.png"], "NUAA, OULU-NPU"),
        (["live/a/1.png", "fake/1.png"], "fake/1.png"),
        (["live/a/1.png", "spoof/print/7.png"], "spoof/print/7.png"),
        (["live/a/1.png", "spoof/a/a_1.png"], "spoof/TYPE/a/"),
    ],
)
def test_ambiguous_layout_is_rejected(files, cause):
    with pytest.raises(InputError, match=cause):
        scan_dataset(create_empty_files(files))
