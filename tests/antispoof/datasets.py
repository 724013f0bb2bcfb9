"""Small datasets on disk, and overrides that keep a run short."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage import data

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
SUBJECTS = ("adelheid", "bartholomew", "cunigunde", "dagobert", "ermengard", "fridolin")
SHORT_TRAINING_OVERRIDES = (
    *("model.size=32", "model.width=4", "trainer.batch_size=8"),
    *("trainer.max_epochs=1", "trainer.steps_per_epoch=3"),
)
FAST_ATTACK_OVERRIDES = ("attack.steps=10", "attack.queries=2", "attack.points=2")
PORTRAIT = data.astronaut()[30:210, 135:315]


def save_portrait(path, seed=0):
    noise = np.random.default_rng(seed).integers(-6, 7, PORTRAIT.shape)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((PORTRAIT + noise).clip(0, 255).astype(np.uint8)).save(path)


def save_blank_image(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 40), "gray").save(path)


def write_dataset(pattern="faces/{category}/{subject}/snapshot.png"):
    """One live file and one of each spoof type per subject. Fold 0 is adelheid and dagobert."""
    categories = ("live", "spoof/print", "spoof/replay")
    paths = [pattern.format(category=c, subject=s) for c in categories for s in SUBJECTS]
    for seed, path in enumerate(paths):
        save_portrait(path, seed)


def save_video(path, frames, codec="FFV1"):
    """Write uint8 (H, W, 3) RGB `frames`."""
    height, width, _ = frames[0].shape
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*codec), 5, (width, height))
    for frame in frames:
        video.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    video.release()


def create_empty_files(files):
    root = Path("dataset")
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return root


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))
