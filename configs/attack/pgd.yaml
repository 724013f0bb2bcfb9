defaults:
  - _common
  - _self_

_target_: advbench.adversarial.PGD
norm: linf
steps: 20
random_start: true
