"""The settings that numerical code needs from a run."""

from dataclasses import dataclass, field
from typing import Any

import torch

from advbench.runtime.devices import Precision
from advbench.runtime.ranks import get_local_device


@dataclass(frozen=True)
class RuntimeContext:
    """The device, the resolved precision and the seed.

    When it is unpickled on another rank, `device` becomes that rank's device of the same type.
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: Precision = "float32"
    seed: int = 0
    is_precision_auto: bool = False

    @property
    def requested_precision(self) -> Precision:
        """`precision` before "auto" was resolved, which also lets an attack use int8."""
        return "auto" if self.is_precision_auto else self.precision

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, device=get_local_device(state["device"]))
