_target_: advbench.runs.trackers.LightningTracker
logger:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  _partial_: true
  name: tensorboard
