# @package _global_

model:
  _target_: advbench.watermark.generator.training.recipes.FineTuningRecipe
  name: google/ddpm-cifar10-32 # or a diffusers directory
data:
  labels: false
  split: all
marking:
  psnr: 45 # of the watermark in the training targets, in dB; higher is weaker
  learning_rate: 0.0003
  blocks: 4 # the number of final up blocks that are fine-tuned
  plant: true # initialize the U-Net with low-rank updates that encode the watermark pattern
trainer:
  max_epochs: 10
  steps_per_epoch: 50
  batch_size: 8
