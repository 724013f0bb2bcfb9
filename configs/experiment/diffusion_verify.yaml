# @package _global_
# Watermark: does a suspect diffusion model contain the watermark?
# advbench experiment=diffusion_verify model.name=suspect checkpoint=model.ckpt key_file=key.json

defaults:
  - _suspect
  - _sampler

_target_: advbench.watermark.generator.tasks.verify.verify_generator
samples: 32
distortions: []
