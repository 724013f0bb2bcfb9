# @package _global_
# Watermark: train the codec that suits the images, and test it on held-out images.
# advbench experiment=watermark_train data.path=photos

defaults:
  - _watermark
  - /trainer: default
  - _self_
  - /codec: auto

_target_: advbench.watermark.codec.tasks.train.train_codec
bits: 64 # the key length of a tiled or article codec
distortions: [noise:0.015, brightness:1.5, mask:0.5]
trainer:
  max_epochs: 40
  steps_per_epoch: 100
