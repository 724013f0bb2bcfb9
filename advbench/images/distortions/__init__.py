"""Common image distortions and chains of them, by names such as "resize:0.5+jpeg:85".

Random draws come from torch's global generator.
"""

from advbench.images.distortions.chain import DistortionChain, parse_distortions
from advbench.images.distortions.photometric import brightness, mask, noise

__all__ = ["DistortionChain", "brightness", "mask", "noise", "parse_distortions"]
