import numpy as np

from advbench.sidechannel.models.trace_cnn import compress_traces


def test_compression_averages_consecutive_samples():
    assert compress_traces(np.array([[127, 127, 1, 3, 9]], np.int8), 2).tolist() == [[127, 2]]
