# @package _global_
# Ablation: a single path, without routers.

defaults:
  - dtn
  - _self_

model:
  routing: none
