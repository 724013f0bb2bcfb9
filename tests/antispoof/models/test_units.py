import pytest
import torch

from advbench.antispoof.models.units import TRU


def test_router_converges_to_the_first_principal_component_of_its_spoofs():
    torch.manual_seed(0)
    router = TRU(4, 2, 4)
    axes = torch.linalg.qr(torch.randn(32, 32)).Q
    spoofs = 5 + (torch.randn(2000, 32) * torch.tensor([3.0, 2] + [1] * 30)) @ axes
    # Live faces have a larger variance along another axis, which must not affect the direction.
    live = 5 + (torch.randn(2000, 32) * torch.tensor([1.0, 1, 6] + [1] * 29)) @ axes
    optimizer = torch.optim.Adam([router.v], 0.01)
    is_spoof = torch.arange(128) < 64
    for indices in torch.randint(2000, (400, 64)):
        batch = torch.cat([spoofs[indices], live[indices]])
        route_loss, unique_loss = router.compute_losses(batch, is_spoof)
        optimizer.zero_grad()
        (2 * route_loss + 0.001 * unique_loss).backward()
        optimizer.step()
    expected = torch.linalg.eigh(spoofs.T.cov()).eigenvectors[:, -1]
    assert torch.cosine_similarity(router.v, expected, 0).abs() > 0.98
    assert (router.project(spoofs) >= 0).float().mean() == pytest.approx(0.5, abs=0.05)


def test_route_loss_matches_the_covariance_formula():
    router = TRU(4, 2, 2)
    x = torch.randn(20, 8) * 9
    route_loss, _ = router.compute_losses(x, torch.ones(20, dtype=torch.bool))
    covariance = x.T.cov(correction=0)
    expected = (-0.001 * router.v @ covariance @ router.v).exp() + 0.01 * covariance.trace()
    torch.testing.assert_close(route_loss, expected)
