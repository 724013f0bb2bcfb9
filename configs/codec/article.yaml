# The U-Net of Zhao et al. (2023).
defaults:
  - tiled
  - _self_

architecture: article
psnr: null # the image loss, weighted by gamma, limits the residual instead
learning_rate: 0.0001
anneal: false
distort: false
gamma: 10
