defaults:
  - _common
  - _self_

_target_: advbench.adversarial.IFGSM
