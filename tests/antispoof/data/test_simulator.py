import numpy as np
import pytest

from advbench.antispoof.data.simulator import SIMULATORS, simulate_spoofs
from advbench.antispoof.data.synthetic import generate_synthetic_faces

FACES = generate_synthetic_faces(32, 40)


@pytest.mark.parametrize("spoof_type", SIMULATORS)
def test_spoof_differs_from_the_face_inside_its_mask(spoof_type):
    spoofs = simulate_spoofs(FACES, spoof_type, 0)
    difference = np.abs(spoofs.images.astype(int) - FACES.images).mean(3)
    assert difference[spoofs.masks > 200].mean() > 10
    is_full_mask = (spoofs.masks == 255).all()
    assert is_full_mask == (spoof_type in ("print", "replay"))
    assert is_full_mask or difference[spoofs.masks == 0].mean() < 4


@pytest.mark.parametrize("spoof_type", SIMULATORS)
def test_seed_determines_the_spoofs(spoof_type):
    hashes = [simulate_spoofs(FACES, spoof_type, seed).compute_sha256() for seed in (0, 0, 1)]
    assert hashes[0] == hashes[1] != hashes[2]
