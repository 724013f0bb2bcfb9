import numpy as np
import torch

from advbench.sidechannel.data.splits import split_traces


def test_duplicate_traces_are_in_one_split_only():
    traces = torch.arange(340.0).repeat(2)[:, None]
    splits = split_traces(traces.numpy(), np.array(["a", "b"] * 340), seed=0)
    assert [len(split) for split in splits] == [220, 52, 68]
    assert len(traces[np.concatenate(splits)].unique()) == 340
