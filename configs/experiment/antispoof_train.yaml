# @package _global_
# Anti-spoofing: train a Deep Tree Network, and test it on held-out subjects.
# advbench experiment=antispoof_train data.path=faces

defaults:
  - _antispoof
  - _self_

_target_: advbench.antispoof.tasks.train.train_deep_tree
bpcer: null # the bound on a new subject's expected BPCER; null selects the EER threshold
