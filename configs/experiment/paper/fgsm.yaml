# @package _global_
# FGSM (Goodfellow et al., 2015) on one image, with ResNet-101 and eps 0.03.
# advbench experiment=paper/fgsm data.path=corgi.jpg

defaults:
  - /experiment/_adversarial
  - override /attack: fgsm

attack:
  eps: 0.03
data:
  limit: 1
model:
  name: resnet101.tv_in1k
  crop: none
  interpolation: bicubic
