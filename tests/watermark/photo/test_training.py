"""Training, and the weights that come with the package."""

import pytest
import torch

from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.watermark import PhotoCodec
from advbench.watermark.codec.models.photo.filters import compute_luma
from advbench.watermark.codec.training.photo_config import PhotoTrainingConfig
from advbench.watermark.codec.training.photo_module import _compute_z_scores, _sample_pattern
from tests.watermark.photo.images import compress, load_photo


def measure_z_score(codec):
    """On photos that are in no training set, with the original's JPEG artifacts."""
    torch.manual_seed(0)
    photos = [compress(load_photo(name, (256, 256))) for name in ("astronaut", "chelsea")]
    luma = torch.stack([compute_luma(photo, 1) for photo in photos * 2])[:, None]
    pattern = _sample_pattern(2, 256)
    with torch.no_grad():
        watermarked = luma + codec.mask(luma, torch.cat([pattern, -pattern]), 43)
        return float(_compute_z_scores(codec.suppressor(watermarked.round()), pattern).mean())


def test_z_score_matches_the_matched_filter_in_white_noise():
    torch.manual_seed(0)
    pattern = _sample_pattern(8, 128)
    estimates = 0.05 * torch.cat([pattern, -pattern]) + torch.randn(16, 1, 128, 128)
    assert float(_compute_z_scores(estimates, pattern).mean()) == pytest.approx(0.05 * 128, rel=0.1)


def test_default_weights_beat_untrained_ones():
    torch.manual_seed(0)
    assert measure_z_score(PhotoCodec.load()) > 1.15 * measure_z_score(PhotoCodec())


@pytest.mark.slow
def test_training_raises_the_z_score_on_other_photos(tmp_path):
    torch.manual_seed(0)
    photos = [load_photo(name) for name in ("coffee", "rocket", "camera")]
    with Run(tmp_path / "run") as run:
        trainer = Training(max_epochs=1, steps_per_epoch=120)
        codec = PhotoTrainingConfig().train(run, trainer, photos, len(photos))
    assert measure_z_score(codec) > 1.05 * measure_z_score(PhotoCodec())
