"""Adversarial robustness of image classifiers, under white-box, transfer and query attacks."""

from advbench.adversarial.attacks.base import Attack, Outcome
from advbench.adversarial.attacks.fgsm import DIFGSM, FGSM, IFGSM, MDIFGSM, MIFGSM
from advbench.adversarial.attacks.gradient_attack import GradientAttack
from advbench.adversarial.attacks.pgd import APGD, PGD
from advbench.adversarial.attacks.square import Square
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.attacks.strong_transfer import StrongTransfer
from advbench.adversarial.attacks.worst_case import WorstCase
from advbench.adversarial.models.victim import Victim
from advbench.adversarial.tasks.notebook import evaluate
from advbench.models.classifier import Classifier
from advbench.models.loading import load_classifier

__all__ = [
    "APGD",
    "DIFGSM",
    "FGSM",
    "IFGSM",
    "MDIFGSM",
    "MIFGSM",
    "PGD",
    "Attack",
    "AttackState",
    "Classifier",
    "GradientAttack",
    "Outcome",
    "Square",
    "StrongTransfer",
    "Victim",
    "WorstCase",
    "evaluate",
    "load_classifier",
]
