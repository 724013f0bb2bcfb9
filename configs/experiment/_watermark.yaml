# @package _global_

defaults:
  - /data: images
  - _self_

false_alarm_rate: 1e-6
distortions: [] # such as [jpeg:50,crop:0.8]; each is applied separately
data:
  labels: false
  split: all
