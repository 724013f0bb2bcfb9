"""Muon (Jordan et al., 2024), which trains the tiny pipeline in well under half of Adam's time.

`torch.optim.Muon` rejects convolution kernels. `timm.optim.Muon` orthogonalizes one matrix at a
time, which is slower for so small a model. This one batches the matrices of each shape.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 4
# Of the quintic polynomial that moves every singular value toward 1.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# Adam updates thinner matrices, and embedding tables with more rows, at a lower learning rate.
MIN_MATRIX_SIZE = 8
MAX_ROW_COUNT = 1000
ADAM_LEARNING_RATE_RATIO = 0.3


class Muon(torch.optim.Adam):
    """Muon for weight matrices, orthogonalized in `dtype`, and Adam for the other parameters."""

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, dtype: torch.dtype
    ) -> None:
        self._weights_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        adam_parameters = []
        for parameter in parameters:
            row_count = len(parameter)
            column_count = parameter[0].numel()
            if min(row_count, column_count) >= MIN_MATRIX_SIZE and row_count <= MAX_ROW_COUNT:
                self._weights_by_shape[parameter.shape].append(parameter)
            else:
                adam_parameters.append(parameter)
        self._momenta: dict[torch.Size, Tensor] = {}
        self._dtype = dtype
        adam_learning_rate = ADAM_LEARNING_RATE_RATIO * learning_rate
        super().__init__(adam_parameters, adam_learning_rate, (0.9, 0.95), fused=True)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"momenta": [*self._momenta.values()]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        pairs = zip(self._weights_by_shape.items(), state_dict["momenta"], strict=False)
        self._momenta = {shape: saved.to(weights[0].device) for (shape, weights), saved in pairs}

    def step(self, closure: Any = None) -> Any:
        loss = super().step(closure)
        learning_rate = self.param_groups[0]["lr"] / ADAM_LEARNING_RATE_RATIO
        with torch.no_grad():
            for shape, weights in self._weights_by_shape.items():
                gradients = torch.stack([weight.grad for weight in weights]).flatten(2)  # type: ignore[misc]
                momentum = self._momenta.setdefault(shape, torch.zeros_like(gradients))
                momentum.lerp_(gradients, 1 - MOMENTUM)
                nesterov = gradients.lerp_(momentum, MOMENTUM)
                updates = _orthogonalize(nesterov.to(self._dtype)).float().reshape(-1, *shape)
                step_size = learning_rate * max(1, nesterov.shape[1] / nesterov.shape[2]) ** 0.5
                for weight, update in zip(weights, updates, strict=True):
                    weight.sub_(update, alpha=step_size)
                    weight.grad = None  # `zero_grad` reaches only Adam's parameters.
        return loss


def _orthogonalize(matrices: Tensor) -> Tensor:
    """The approximate polar factors of (N, rows, columns) `matrices`, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
