# @package _global_
# Routers and leaves on the frozen features of DINOv2, fitted in closed form.

model:
  _target_: advbench.antispoof.models.backbone_tree.BackboneTree
  backbone: facebook/dinov2-with-registers-small
  size: 224
  margin: 1.6 # the crop's side over that of the face's bounding box
  blocks: [6, 8, 10, 12]
  depth: 3
  routing: spoof # or none, for one leaf
  ridge: 0.003
  leaf_ridge: 0.03
trainer: # This model has no training loop, so these must stay at the defaults of `Training`.
  max_epochs: 10
  batch_size: 32
  steps_per_epoch: null
