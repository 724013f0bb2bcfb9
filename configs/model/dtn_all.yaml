# @package _global_
# Ablation: the routers are trained on live faces and spoofs.

defaults:
  - dtn
  - _self_

model:
  routing: all
