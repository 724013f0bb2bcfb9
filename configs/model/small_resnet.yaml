defaults:
  - small_cnn
  - _self_

name: resnet
