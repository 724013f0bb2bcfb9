_target_: advbench.training.trainer.Training
max_epochs: 10
batch_size: 32
steps_per_epoch: null # one pass over the data
accumulate: 1
max_minutes: null
