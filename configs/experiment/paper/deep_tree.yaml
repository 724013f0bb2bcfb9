# @package _global_
# The Deep Tree Network with the shapes of Liu et al. (2019) and the loss weights of their code.
# advbench experiment=paper/deep_tree data.path=SiW-Mv2

defaults:
  - /experiment/antispoof_zero_shot
  - _self_

model:
  size: 256
  width: 40
  depth: 4
  variant: article
  mask_share: 0.5
recipe:
  learning_rate: 0.001
  patch_share: 0
  class_weight: 0.001
  route_every: 1
  stray: 0
  learn_compression: true
  augment: false
  anneal: false
trainer:
  max_epochs: 10
  batch_size: 32
  steps_per_epoch: null
