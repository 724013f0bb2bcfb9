# @package _global_
# The Deep Tree Network (Liu et al., 2019), on local contrast.

model:
  _target_: advbench.antispoof.DeepTree
  size: 96
  width: 16
  depth: 3
  variant: texture
  routing: spoof
  shortcuts: true
  mask_share: 0.9
  novelty_weight: 0.3
