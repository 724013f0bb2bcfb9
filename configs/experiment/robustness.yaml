# @package _global_
# Worst case: robust accuracy under an ensemble of attacks, and its curve over eps.
# advbench experiment=robustness model.checkpoint=run/model.ckpt data.path=test.h5 attack.eps=8/255

defaults:
  - _robustness
  - /data: images
  - /model: classifier
