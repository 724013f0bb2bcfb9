"""Power side-channel analysis: what a device's power draw reveals of its network or AES key."""

from importlib.util import find_spec

if not (find_spec("numba") and find_spec("trsfile")):
    raise ModuleNotFoundError('it needs the extra `sidechannel`: pip install ".[sidechannel]"')

from advbench.sidechannel.attacks.weights.recovery import recover_network
from advbench.sidechannel.data.alignment import Aligner
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.data.loading import open_traces
from advbench.sidechannel.data.synthetic.simulators import (
    ActivationSimulator,
    AesSimulator,
    MlpSimulator,
)
from advbench.sidechannel.distinguishers.group_statistics import GroupStatistics
from advbench.sidechannel.distinguishers.pearson import Pearson, correlate
from advbench.sidechannel.models.mlp import MlpParameters

__all__ = [
    "ActivationSimulator",
    "AesSimulator",
    "Aligner",
    "GroupStatistics",
    "MlpParameters",
    "MlpSimulator",
    "Pearson",
    "TraceSet",
    "correlate",
    "open_traces",
    "recover_network",
]
