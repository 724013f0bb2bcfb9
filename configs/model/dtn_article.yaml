# @package _global_
# The inputs, normalization and losses of Liu et al. (2019), on whole faces, at the default size.

defaults:
  - dtn
  - _self_

model:
  depth: 4
  variant: article
  mask_share: 0.5
recipe:
  patch_share: 0
  route_every: 4
trainer:
  max_epochs: 10
  batch_size: 32
