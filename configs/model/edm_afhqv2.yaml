# @package _global_

defaults:
  - edm_ffhq
  - _self_

model:
  dropout: 0.25
