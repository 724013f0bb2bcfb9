# @package _global_

defaults:
  - edm_cifar10
  - _self_

model:
  channels: [16, 32, 32, 32]
  blocks: 1
  attention: []
  dropout: 0
  warmup_images: 1000
data:
  path: null # patches of the example images
marking:
  psnr: 24 # visible: minutes of training are not enough to learn a weaker watermark
  learning_rate: 0.003
trainer:
  max_epochs: 8
  steps_per_epoch: 250
  batch_size: 16
  accumulate: 1
