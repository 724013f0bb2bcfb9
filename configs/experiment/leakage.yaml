# @package _global_
# Side channel: find where a device leaks, by SNR and the fixed-versus-random t-test (TVLA).
# advbench experiment=leakage data.path=traces.trs align=true

defaults:
  - _mlp

_target_: advbench.sidechannel.tasks.leakage.assess_leakage
column: 0 # of the labels or inputs, to group traces by
align: false # or true, rigid, piecewise
max_shift: null # in samples
data:
  simulator:
    fixed: 0.5
