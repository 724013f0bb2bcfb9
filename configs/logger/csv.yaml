_target_: advbench.runs.trackers.LightningTracker
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  _partial_: true
  name: csv
