experiment: antispoof_robustness
seed: 0
device: auto
devices: 1
precision: auto
tag: null
logger:
  _target_: advbench.runs.trackers.Tracker
attack:
  _target_: advbench.adversarial.WorstCase
  eps: 0.03137254901960784
  norm: linf
  steps: 10
  rivals: 9
  queries: 10
  points: 2
  quantize: true
  seed: 0
_target_: advbench.adversarial.robustness.robustness
quantize: true
checkpoint: model.ckpt
data:
  _target_: advbench.antispoof.as_classifier.spoofs_for
  path: null
  limit: 2
  fold: null
  cache_dir: ~/.cache/advbench/faces
  checkpoint: model.ckpt
model:
  _target_: advbench.antispoof.as_classifier.SpoofCheck
  checkpoint: model.ckpt
