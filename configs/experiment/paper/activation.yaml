# @package _global_
# The activation classifier of Park, Lee and Kim (2022): Adam at 0.001 for four epochs.
# advbench experiment=paper/activation data.path=labeled.h5

defaults:
  - /experiment/activation_train

learning_rate: 0.001
anneal: false
augment: false
trainer:
  max_epochs: 4
