import torch

from advbench.antispoof.models.novelty import MahalanobisNoveltyDetector


def fit_detector(features, subject_indices):
    detector = MahalanobisNoveltyDetector(3, 2)
    detector.fit(detector.pool_patches(features), subject_indices)
    return detector


def test_novelty_detects_decorrelated_features_and_is_downweighted_if_subjects_differ():
    torch.manual_seed(0)
    subject_indices = torch.arange(400) % 4
    features = torch.randn(400, 1, 2, 2) + 0.1 * torch.randn(400, 3, 2, 2)
    subject_offsets = 3 * torch.randn(4, 3, 1, 1)[subject_indices]
    homogeneous = fit_detector(features, subject_indices)
    heterogeneous = fit_detector(features + subject_offsets, subject_indices)
    assert homogeneous(torch.randn(50, 3, 2, 2)).median() > homogeneous(features).max()
    assert heterogeneous.trust < homogeneous.trust / 2
