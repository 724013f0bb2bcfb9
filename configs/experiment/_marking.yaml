# @package _global_

defaults:
  - _quality
  - /data: images
  - /trainer: default
  - _self_
  - /model: ddpm_cifar10

own_samples: 128 # without data.path, a pretrained generator is fine-tuned on its own samples
data:
  _target_: advbench.images.open_optional_images
marking:
  _target_: advbench.watermark.generator.training.config.GeneratorTrainingConfig
