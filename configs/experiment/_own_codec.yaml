# @package _global_

defaults:
  - /codec: tiled
  - /trainer@codec_trainer: default
  - _self_

bits: 64
false_alarm_rate: 1e-6
codec_trainer:
  max_epochs: 25
  steps_per_epoch: 100
