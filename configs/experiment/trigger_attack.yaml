# @package _global_
# Watermark: plot a trigger watermark's robustness to DreamBooth, pruning or weight noise.
# advbench experiment=trigger_attack trigger_file=trigger.json model.name=watermarked removal=prune

defaults:
  - _text_to_image
  - /data: images
  - /removal: dreambooth
  - _self_

_target_: advbench.watermark.trigger.tasks.attack.attack_watermark
trigger_file: ???
model:
  _target_: advbench.watermark.trigger.load_pipeline
  name: ???
  variant: null
data: # the images of DreamBooth's subject
  _target_: advbench.images.open_optional_images
  labels: false
  split: all
clip: auto
samples: 50
