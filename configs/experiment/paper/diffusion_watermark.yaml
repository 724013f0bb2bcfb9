# @package _global_
# Zhao et al. (2023): train their codec, then train an EDM from scratch on watermarked data.
# advbench experiment=paper/diffusion_watermark data.path=train.h5

defaults:
  - /experiment/diffusion_watermark
  - override /codec: article
  - override /model: edm_cifar10

codec_trainer:
  max_epochs: 100
  batch_size: 64
  steps_per_epoch: null
samples: 50000
quality:
  name: fid
