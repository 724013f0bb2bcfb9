experiment: robustness
seed: 0
device: auto
devices: 1
precision: auto
tag: null
logger:
  _target_: advbench.runs.trackers.Tracker
attack:
  _target_: advbench.adversarial.WorstCase
  eps: 0.00784313725490196
  norm: linf
  steps: 10
  rivals: 9
  queries: 20
  points: 16
  quantize: true
  seed: 0
_target_: advbench.adversarial.tasks.robustness.evaluate_robustness
quantize: true
data:
  _target_: advbench.images.open_images
  path: photos
  limit: null
  labels: true
  batch_size: null
  name: null
  split: null
  bit_depth: null
model:
  _target_: tests.helpers.build_cnn
