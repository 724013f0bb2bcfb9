defaults:
  - difgsm
  - _self_

_target_: advbench.adversarial.MDIFGSM
decay: 1.0
