defaults:
  - images
  - _self_

name: CIFAR10
