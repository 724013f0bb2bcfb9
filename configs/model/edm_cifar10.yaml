# @package _global_

model:
  _target_: advbench.watermark.generator.training.recipes.FromScratchRecipe
  size: 32
  channels: [256, 256, 256]
  blocks: 4
  attention: [16]
  head_channels: null # one head
  dropout: 0.13
  conditional: false
  ema_images: 500000
  warmup_images: 10000000
data:
  path: ???
  labels: ${model.conditional}
marking:
  psnr: null # the codec's PSNR
  learning_rate: 0.001
trainer: # 200 million images, 512 per optimizer step
  max_epochs: 125
  steps_per_epoch: 25000
  batch_size: 64
  accumulate: 8
