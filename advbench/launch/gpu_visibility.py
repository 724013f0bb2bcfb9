"""Give the jobs of `submitit_local` the GPUs that the command can see.

That launcher overwrites `CUDA_VISIBLE_DEVICES` with the first `gpus_per_node` GPUs of the machine,
by default none, whichever GPUs the user has selected.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from omegaconf import DictConfig

CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
# The value that a job restores `CUDA_VARIABLE` to. `ALL_GPUS` means that it is unset.
SAVED_VARIABLE = "ADVBENCH_VISIBLE_GPUS"
ALL_GPUS = "all"
LOCAL_LAUNCHER = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"


@contextmanager
def save_visible_gpus(launcher_config: DictConfig) -> Iterator[None]:
    """Pass this process's selection of GPUs on to the jobs that start in this context."""
    visible_ids = os.environ.get(CUDA_VARIABLE)
    gpu_count = launcher_config.get("gpus_per_node")
    if launcher_config.get("_target_") == LOCAL_LAUNCHER:
        if visible_ids is not None:
            os.environ[SAVED_VARIABLE] = ",".join(visible_ids.split(",")[:gpu_count])
        elif gpu_count is None:
            os.environ[SAVED_VARIABLE] = ALL_GPUS
    try:
        yield
    finally:
        os.environ.pop(SAVED_VARIABLE, None)


def restore_visible_gpus() -> None:
    """Apply the saved selection, if there is one. A job calls this before it initializes CUDA."""
    visible_ids = os.environ.pop(SAVED_VARIABLE, None)
    if visible_ids == ALL_GPUS:
        os.environ.pop(CUDA_VARIABLE, None)
    elif visible_ids is not None:
        os.environ[CUDA_VARIABLE] = visible_ids
