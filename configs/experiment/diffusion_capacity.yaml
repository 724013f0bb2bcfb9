# @package _global_
# Watermark: plot a generator's bit accuracy and quality against the key length and image size.
# advbench experiment=diffusion_capacity model=edm_tiny 'lengths=[4,64]' 'sizes=[32,64]'

defaults:
  - _own_codec
  - _marking

_target_: advbench.watermark.generator.tasks.capacity.evaluate_capacity
lengths: [4, 8, 16, 32, 64, 128] # in bits
sizes: null # in pixels; null is the model's size
samples: 64
