# @package _global_

defaults:
  - /attack: pgd
  - /data: images
  - /model: classifier
  - _self_

_target_: advbench.adversarial.tasks.attack.white_box
quantize: true
target_class: null
attack:
  quantize: ${quantize}
  seed: ${seed}
