import numpy as np
import pytest
from scipy.special import expit, softmax

from advbench.sidechannel.data.synthetic.activation_functions import ACTIVATION_ROUTINES
from advbench.sidechannel.data.synthetic.power_model import InstructionRecorder


@pytest.mark.parametrize(
    ("name", "reference"),
    [("sigmoid", expit), ("tanh", np.tanh), ("softmax", lambda z: softmax(z, axis=0))],
)
def test_simulated_routines_match_the_reference_functions(name, reference):
    z = np.random.default_rng(0).normal(0, 3, (3, 500)).astype(np.float32)
    assert np.allclose(
        ACTIVATION_ROUTINES[name](InstructionRecorder(500), list(z)),
        reference(np.float64(z)),
        2e-6,
        0,
    )
