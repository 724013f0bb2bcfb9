import numpy as np

from advbench.sidechannel import MlpSimulator, recover_network
from advbench.sidechannel.evaluation.metrics import compute_recovery_metrics


def test_relative_error_does_not_reveal_the_mantissa():
    data = MlpSimulator(layers=[3, 2], traces=500, first_weight=4.84).capture()
    recovery = recover_network(data.load(), data.field("inputs"), [3, 2], align=False)
    recovery.layers[0].estimates[:] = np.nan
    recovery.layers[0].estimates[0, 0] = np.nextafter(np.float32(4.84), np.float32(5))
    assert compute_recovery_metrics(recovery, data.secret)["relative_error"].value == 1e-7
