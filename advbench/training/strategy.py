"""Lightning's device and DDP options for ranks that advbench has already started."""

from typing import Any

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from advbench.runtime import ranks


class _ExternalClusterEnvironment(LightningEnvironment):
    """Presents each running rank as a node with one device."""

    creates_processes_externally = True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return ranks.get_rank()


def get_device_options(device: torch.device) -> dict[str, Any]:
    """The keyword arguments of `lightning.Trainer` that select this rank's `device`."""
    index = ranks.get_local_device(device).index
    if index is None and device.type == "cuda" and torch.cuda.is_initialized():
        index = torch.cuda.current_device()  # Lightning's default is the first GPU.
    options = {"accelerator": device.type, "devices": 1 if index is None else [index]}
    if ranks.get_world_size() == 1:
        # Lightning would otherwise detect Slurm, and wait for the job's other tasks.
        return options | {"plugins": [LightningEnvironment()]}
    environment = _ExternalClusterEnvironment()
    strategy = DDPStrategy(cluster_environment=environment, find_unused_parameters=True)
    return options | {"strategy": strategy, "num_nodes": ranks.get_world_size()}
