# @package _global_
# The layers of one path through the tree, on whole faces, with no shortcuts, mask or novelty.

defaults:
  - dtn_one_leaf
  - _self_

model:
  shortcuts: false
  mask_share: 0
  novelty_weight: 0
recipe:
  patch_share: 0
  mask_weight: 0
trainer:
  max_epochs: 10
  batch_size: 32
