defaults:
  - /trainer@trainer: default
  - _self_

_target_: advbench.watermark.generator.attacks.retraining.FineTuningAttack
learning_rate: 0.00002
prune: 0 # the fraction of weights that is set to zero first
trainer: # the watermark is evaluated after each epoch
  max_epochs: 3
  steps_per_epoch: 30
  batch_size: 8
