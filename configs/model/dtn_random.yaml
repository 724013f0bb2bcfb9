# @package _global_
# Ablation: the routers keep their random initial directions.

defaults:
  - dtn
  - _self_

model:
  routing: random
