# @package _global_
# Watermark: compare a random trigger with triggers that contain common words.
# advbench experiment=trigger_wording model.name=unmarked

defaults:
  - _trigger
  - _target
  - _self_

_target_: advbench.watermark.trigger.tasks.ablations.compare_wordings
# RARE stands for random letters, and COMMON for the first three words of an evaluation prompt.
wordings: [RARE, COMMON RARE, COMMON]
