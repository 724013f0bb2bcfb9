"""Put a user's modules in eval mode temporarily."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def use_eval_mode(*models: nn.Module) -> Iterator[None]:
    """Use eval mode, then restore each submodule's mode and running statistics."""
    training_modules = [module for model in models for module in model.modules() if module.training]
    saved_buffers: list[tuple[Tensor, Tensor]] = []
    try:
        if training_modules:
            for model in models:
                _set_eval_mode(model)
            # An override of `train` may keep a batch norm updating its running statistics.
            saved_buffers = [
                (buffer, buffer.clone())
                for module in training_modules
                if module.training
                for buffer in module.buffers(recurse=False)
            ]
        yield
    finally:
        for module in training_modules:
            module.training = True
        for buffer, saved in saved_buffers:
            # Through `data`, because a pending backward pass checks the buffer's version.
            buffer.data.copy_(saved)


def _set_eval_mode(model: nn.Module) -> None:
    try:
        model.eval()
    except NotImplementedError:  # `model` is, or contains, a module from `torch.export`.
        model.training = False
        for child in model.children():
            _set_eval_mode(child)
