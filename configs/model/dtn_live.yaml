# @package _global_
# Ablation: the routers are trained on live faces.

defaults:
  - dtn
  - _self_

model:
  routing: live
