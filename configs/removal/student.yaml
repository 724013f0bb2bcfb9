defaults:
  - /trainer@trainer: default
  - _self_

_target_: advbench.watermark.generator.attacks.retraining.DistillationAttack
samples: 256 # generated images that the student trains on
learning_rate: 0.003
design:
  _target_: advbench.watermark.generator.training.recipes.FromScratchRecipe
  size: 32
  channels: [16, 32, 32, 32]
  blocks: 1
  attention: []
  conditional: false
  warmup_images: 1000
trainer: # the watermark is evaluated after each epoch
  max_epochs: 3
  steps_per_epoch: 700
  batch_size: 16
