# @package _global_
# Transfer attack: craft images on one model, and score other models on them.
# advbench experiment=transfer attack=mifgsm 'targets=[resnet18.a1_in1k,inception_v3.tv_in1k]'

defaults:
  - _adversarial
  - override /attack: mdifgsm

_target_: advbench.adversarial.tasks.attack.evaluate_transfer
_entries_:
  targets: advbench.adversarial.load_classifier
targets:
  - resnet18.a1_in1k
attack:
  eps: 16/255
