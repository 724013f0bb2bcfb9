# @package _global_
# Anti-spoofing: find the smallest perturbation of a spoof crop that is classified as live.
# advbench experiment=antispoof_robustness checkpoint=model.ckpt data.path=faces

defaults:
  - _robustness
  - _self_

checkpoint: ???
data:
  _target_: advbench.antispoof.evaluation.attack_inputs.load_spoof_dataset
  path: null # simulated spoofs of synthetic faces
  limit: 200
  fold: null # the test fold that the checkpoint records
  cache_dir: ~/.cache/advbench/faces
  checkpoint: ${checkpoint}
model:
  _target_: advbench.antispoof.models.classifier_adapter.DeepTreeClassifierAdapter
  checkpoint: ${checkpoint}
