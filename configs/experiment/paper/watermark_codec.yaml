# @package _global_
# The codec of Zhao et al. (2023): a U-Net, no distortions, Adam at 0.0001 for 100 epochs.
# advbench experiment=paper/watermark_codec data.path=train.h5

defaults:
  - /experiment/watermark_train
  - override /codec: article

trainer:
  max_epochs: 100
  batch_size: 64
  steps_per_epoch: null
