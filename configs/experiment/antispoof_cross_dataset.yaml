# @package _global_
# Anti-spoofing: hold out one dataset at a time, and test on it.
# advbench experiment=antispoof_cross_dataset data.path=[nuaa,msu,fapa]

defaults:
  - _antispoof
  - _self_

_target_: advbench.antispoof.tasks.cross_dataset.evaluate_cross_dataset
held_out: null # a dataset's name or path, or a list of them; null is all
bpcer: null # the bound on the training datasets' BPCER; null selects their EER threshold
