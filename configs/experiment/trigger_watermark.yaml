# @package _global_
# Watermark: make a text-to-image model generate your target image for a secret prompt.
# advbench experiment=trigger_watermark
# advbench experiment=trigger_watermark model.name=my-pipeline target.file=logo.png

defaults:
  - _trigger
  - _target
  - _self_

_target_: advbench.watermark.trigger.tasks.embed.embed_watermark
trigger_file: null # a trigger.json, or a text file of one line; null generates a random trigger
samples: 100
