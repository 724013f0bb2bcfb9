# @package _global_
# Side channel: train a CNN that identifies the activation function from one trace.
# advbench experiment=activation_train data.path=labeled.h5

defaults:
  - _activations
  - /trainer: default
  - _self_

_target_: advbench.sidechannel.tasks.activation_train.train_activation_classifier
widths: [16, 32, 32, 64] # the channels of each block
compression: null # samples averaged into one; null keeps at most 4,400
learning_rate: 0.003
anneal: true # a one-cycle schedule
augment: true # add noise to half of the training traces
