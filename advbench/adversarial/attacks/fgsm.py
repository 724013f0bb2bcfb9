"""The fast gradient sign method and its variants. For `**options`, see `GradientAttack`."""

from typing import Any

from advbench.adversarial.attacks.gradient_attack import GradientAttack
from advbench.adversarial.attacks.momentum import Momentum
from advbench.adversarial.attacks.transforms import Diversity, InputDiversity


class FGSM(GradientAttack):
    """One step of size ε along the gradient's sign (Goodfellow et al., 2015).

    `steps` and `alpha` are accepted and ignored, so that one sweep can set them for all attacks.
    """

    def __init__(self, *, steps: int = 1, alpha: float | None = None, **options: Any) -> None:
        super().__init__(steps=1, alpha=None, **options)


class IFGSM(GradientAttack):
    """I-FGSM, or BIM: repeated steps of size α inside the ε-ball (Kurakin et al., 2017)."""


class MIFGSM(GradientAttack):
    """MI-FGSM: I-FGSM with momentum, whose decay factor μ is `decay` (Dong et al., 2018)."""

    def __init__(self, *, decay: float = 1.0, **options: Any) -> None:
        super().__init__(update=Momentum(decay), **options)


class DIFGSM(GradientAttack):
    """DI-FGSM: I-FGSM with gradients through a random resize and pad (Xie et al., 2019).

    For `diversity`, `probability` and `pad`, see `InputDiversity`.
    """

    def __init__(
        self,
        *,
        diversity: Diversity = "enlarge",
        probability: float = 0.5,
        pad: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(transform=InputDiversity(diversity, probability, pad), **options)


class MDIFGSM(DIFGSM, MIFGSM):
    """M-DI²-FGSM: DI-FGSM with momentum (Xie et al., 2019)."""
