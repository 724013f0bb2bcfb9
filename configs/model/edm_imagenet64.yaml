# @package _global_

defaults:
  - edm_cifar10
  - _self_

model:
  size: 64
  channels: [192, 384, 576, 768]
  blocks: 3
  attention: [32, 16, 8]
  head_channels: 64
  dropout: 0.1
  conditional: true
  ema_images: 50000000
marking:
  learning_rate: 0.0001
trainer: # 2,500 million images, 4,096 per optimizer step
  max_epochs: 610
  steps_per_epoch: 128000
  batch_size: 32
  accumulate: 128
