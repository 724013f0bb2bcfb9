experiment: attack
seed: 0
device: auto
devices: 1
precision: auto
tag: null
logger:
  _target_: advbench.runs.trackers.Tracker
attack:
  eps: 0.00784313725490196
  alpha: null
  steps: 1
  targeted: false
  early_exit: true
  _target_: advbench.adversarial.FGSM
  quantize: true
  seed: 0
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
_target_: advbench.adversarial.tasks.attack.white_box
quantize: true
target_class: null
