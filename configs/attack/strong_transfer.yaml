defaults:
  - _common
  - _self_

_target_: advbench.adversarial.StrongTransfer
steps: 24
decay: 1.0
blur: 0.5 # sigma of the Gaussian filter on the gradient, in pixels
reduce_resolution: true # take gradients on downscaled crops, if the model accepts them
