# @package _global_

defaults:
  - /attack: worst_case
  - _self_

_target_: advbench.adversarial.tasks.robustness.evaluate_robustness
quantize: true
attack:
  quantize: ${quantize}
  seed: ${seed}
