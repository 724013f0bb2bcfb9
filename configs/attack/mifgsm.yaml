defaults:
  - _common
  - _self_

_target_: advbench.adversarial.MIFGSM
decay: 1.0
