defaults:
  - _common
  - _self_

_target_: advbench.adversarial.FGSM
steps: 1
