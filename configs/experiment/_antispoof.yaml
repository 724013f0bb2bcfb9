# @package _global_

defaults:
  - /trainer: default
  - _self_
  - /model: dtn

data:
  _target_: advbench.antispoof.data.loading.FaceDataConfig
  path: null # a directory or a CSV manifest, or a list of them; null is synthetic faces
  protocol: null # an official protocol, such as oulu_3_1, replay_video or siw_1
  limit: null
  frames: 8 # sampled per video
  spoofs: true # false excludes the real spoofs
  cache_dir: ~/.cache/advbench/faces # holds bounding boxes, never crops; null disables it
protocol:
  _target_: advbench.antispoof.data.splits.EvaluationProtocol
  fold: null # the official test split, or else fold 0
  folds: 3
  simulate: null # of print, replay, mask, makeup, partial; null is all if training has no real spoof
  train_on_real_spoofs: true
  calibration_folds: null # cross-validation folds for the threshold; 1 is one development split
recipe:
  _target_: advbench.antispoof.training.config.DeepTreeTrainingConfig
  learning_rate: 0.003
  patch_share: 0.9
  class_weight: 0.5
  mask_weight: 1
  route_weight: 2
  unique_weight: 0.001
  route_every: 2
  stray: 0.3
  learn_compression: false
  augment: true
  anneal: true
trainer:
  max_epochs: 25
  batch_size: 64
  steps_per_epoch: 100
