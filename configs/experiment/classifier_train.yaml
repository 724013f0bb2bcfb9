# @package _global_
# Train a classifier: standard training, PGD adversarial training or TRADES.
# advbench experiment=classifier_train data.path=cifar10 recipe.method=pgd

defaults:
  - /trainer: default
  - /model: small_cnn
  - _self_

_target_: advbench.adversarial.tasks.train.train_classifier
data:
  _target_: advbench.adversarial.data.loading.ClassificationDataConfig
  path: null # the dataset `name`, or else synthetic shapes
  test_path: null # the dataset's own test split, or else a held-out tenth
  name: null # a torchvision dataset to download, such as CIFAR10
  limit: null
  test_limit: null
recipe:
  _target_: advbench.adversarial.training.config.ClassifierTrainingConfig
  method: standard # or pgd, or trades
  # For pgd and trades only. Each null is the default that its comment gives.
  eps: null # 8/255
  norm: null # linf
  steps: null # 7
  beta: null # 6; for trades only
  ramp: null # 0.1, the fraction of training over which eps grows
  learning_rate: 0.003
  weight_decay: 0.05
  shift: true # random translations
  mirror: true # random horizontal flips; disable them for digits and letters
trainer:
  batch_size: 128
