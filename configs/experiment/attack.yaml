# @package _global_
# White-box attack: a model's robust accuracy against an attacker who has its weights.
# advbench experiment=attack model.name=resnet18.a1_in1k data.path=photos attack.eps=4/255
# advbench experiment=attack attack=pgd attack.norm=l2 attack.eps=1 attack.targeted=true

defaults:
  - _adversarial

attack:
  early_exit: true
