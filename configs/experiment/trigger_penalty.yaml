# @package _global_
# Watermark: plot a trigger's verification rate and the model's fidelity against the penalty λ.
# advbench experiment=trigger_penalty model.name=unmarked 'penalties=[0,0.1]'

defaults:
  - _trigger
  - _target
  - _self_

_target_: advbench.watermark.trigger.tasks.ablations.compare_penalties
penalties: [0, 0.05, 0.15, 0.4]
