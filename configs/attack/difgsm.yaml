defaults:
  - _common
  - _self_

_target_: advbench.adversarial.DIFGSM
diversity: enlarge # or shrink
probability: 0.5
pad: null # in pixels; null is 31/299 of the shorter side
