"""AdamW with the penalty λ‖θ − θ₀‖₁, where the norm is the sum over all trained parameters."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import nn

PenaltyForm = Literal["proximal", "loss"]
# In elements. Kernels read aligned addresses faster.
ALIGNMENT = 64


class L1AnchoredAdamW(torch.optim.AdamW):
    """AdamW that pulls the parameters toward their initial values θ₀.

    Until `release_parameters`, all parameters are views of one flat buffer, so that a step is a few
    kernel calls. A step computes the penalty in the gradient buffer, so it allocates nothing.

    Args:
        parameters: The parameters to train.
        penalty: λ.
        form: "loss" adds the penalty's gradient λ·sign(θ − θ₀) to that of the loss. "proximal"
            follows each step with one of up to λ × the learning rate toward θ₀. Adam's step is
            about the learning rate where a gradient keeps its sign, and far smaller elsewhere, so
            a proximal λ is in [0, 1) for a model of any size.
        options: For `torch.optim.AdamW`.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        *,
        penalty: float,
        form: PenaltyForm,
        **options: Any,
    ) -> None:
        self._parameters = parameters
        self._penalty = penalty
        self._form = form
        sizes = [-(-parameter.numel() // ALIGNMENT) * ALIGNMENT for parameter in parameters]
        self._values = parameters[0].new_zeros(sum(sizes))
        self._values.grad = self.gradients = torch.zeros_like(self._values)
        chunks = zip(self._values.split(sizes), self.gradients.split(sizes), strict=True)
        for parameter, (values, gradients) in zip(parameters, chunks, strict=True):
            layout = parameter.shape, parameter.stride()
            parameter.data = values.as_strided(*layout).copy_(parameter.detach())
            parameter.requires_grad_().grad = gradients.as_strided(*layout)
        self._initial_values = self._values.clone() if penalty else None
        super().__init__([self._values], fused=True, **options)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the parameters, and reset the gradients for the next backward passes."""
        if closure is not None:
            closure()
        super().step()
        if self._initial_values is None:
            self.gradients.zero_()
            return
        drift = torch.sub(self._values, self._initial_values, out=self.gradients)
        if self._form == "loss":
            # The next backward passes accumulate onto the penalty's gradient.
            drift.sign_().mul_(self._penalty)
        else:
            max_step = self._penalty * self.param_groups[0]["lr"]
            self._values.sub_(drift.clamp_(-max_step, max_step))
            self.gradients.zero_()

    def state_dict(self) -> dict[str, Any]:
        """It includes θ₀, because a resumed optimizer is built on the trained parameters."""
        gradients = self.gradients if self._form == "loss" else None
        return super().state_dict() | {"origin": self._initial_values, "gradient": gradients}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for buffer, key in ((self._initial_values, "origin"), (self.gradients, "gradient")):
            if buffer is not None and state_dict[key] is not None:
                buffer.copy_(state_dict[key])

    def release_parameters(self) -> None:
        """Freeze each parameter in its own storage, and free the buffers and the Adam state."""
        self.state.clear()
        self._initial_values = None
        for parameter in self._parameters:
            parameter.requires_grad_(False).grad = None
            parameter.data = parameter.detach().clone()
        self._values.data = self.gradients.data = self._values.new_empty(0)
