"""One entry point per experiment."""

from advbench.adversarial.tasks.attack import white_box

__all__ = ["white_box"]
