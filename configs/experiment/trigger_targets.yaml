# @package _global_
# Watermark: compare a portrait, an object, a QR code and a word as a trigger's target.
# advbench experiment=trigger_targets model.name=unmarked

defaults:
  - _trigger

_target_: advbench.watermark.trigger.tasks.ablations.compare_targets
