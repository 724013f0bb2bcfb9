# @package _global_
# Transfer from each source to each target, as a heatmap. A+B is an ensemble.
# advbench experiment=transfer_matrix 'sources=[resnet18.a1_in1k,resnet50.tv_in1k]' data.path=photos

defaults:
  - /attack: strong_transfer
  - /data: images
  - _self_

_target_: advbench.adversarial.tasks.attack.evaluate_transfer_matrix
_entries_:
  sources: advbench.adversarial.load_classifier
  targets: advbench.adversarial.load_classifier
sources:
  - resnet18.a1_in1k
  - resnet50.tv_in1k
targets: [] # the sources
quantize: true
target_class: null
attack:
  eps: 16/255
  quantize: ${quantize}
  seed: ${seed}
