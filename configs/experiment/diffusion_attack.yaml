# @package _global_
# Watermark: does a generator's watermark survive noise, pruning, fine-tuning or distillation?
# advbench experiment=diffusion_attack model.name=marked checkpoint=model.ckpt key_file=key.json

defaults:
  - _suspect
  - _quality
  - /data: images
  - /removal: weight_noise
  - _self_

_target_: advbench.watermark.generator.tasks.attack.evaluate_removal_attack
samples: 64
data: # unwatermarked images, only for the attacks that fine-tune
  _target_: advbench.images.open_optional_images
