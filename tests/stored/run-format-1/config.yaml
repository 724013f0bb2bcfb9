seed: 0
device: auto
precision: auto
logger:
  _target_: advbench.runs.trackers.Tracker
data:
  _target_: advbench.sidechannel.open_traces
  path: null
  limit: null
  window: null
  traces: null
  inputs: null
  labels: null
  keys: null
  split: attack
  transpose: false
  simulator:
    _target_: advbench.sidechannel.ActivationSimulator
    traces: 400
    noise: 1.5
    jitter: 0.0
    seed: 0
    activations:
    - relu
    - tanh
trainer:
  _target_: advbench.runs.training.Training
  max_epochs: 10
  batch_size: 32
_target_: advbench.sidechannel.activations.tasks.activation_train
widths:
- 8
- 8
compression: null
learning_rate: 0.02
anneal: true
augment: true
