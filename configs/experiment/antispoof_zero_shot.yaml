# @package _global_
# Anti-spoofing: hold out one spoof type at a time, and test on it.
# advbench experiment=antispoof_zero_shot data.path=faces

defaults:
  - _antispoof
  - _self_

_target_: advbench.antispoof.tasks.zero_shot.evaluate_zero_shot
types: null # all
bpcer: 0.03 # an unseen type scores lower than the seen ones, so only live files set the threshold
