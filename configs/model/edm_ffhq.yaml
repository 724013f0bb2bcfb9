# @package _global_

defaults:
  - edm_cifar10
  - _self_

model:
  size: 64
  channels: [128, 256, 256, 256]
  dropout: 0.05
marking:
  learning_rate: 0.0002
trainer: # 200 million images, 256 per optimizer step
  steps_per_epoch: 50000
  batch_size: 32
