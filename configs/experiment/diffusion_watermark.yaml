# @package _global_
# Watermark: embed a watermark in a diffusion model's weights, and verify it on new samples.
# advbench experiment=diffusion_watermark model.name=my-pipeline
# advbench experiment=diffusion_watermark model=edm_cifar10 data.path=train.h5

defaults:
  - _own_codec
  - _marking

_target_: advbench.watermark.generator.tasks.embed.watermark_generator
checkpoint: null # a trained codec; null trains one
key_file: null # a key for that codec; null creates one
samples: 128
control: null # also train without the watermark; null does so only when training from scratch
distortions: [noise:0.015, brightness:1.5, mask:0.5]
