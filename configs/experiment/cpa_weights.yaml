# @package _global_
# Side channel: recover every weight and bias of an MLP from power traces.
# advbench experiment=cpa_weights data.path=traces.h5 'layers=[3,6,5,2]'
# advbench experiment=cpa_weights -m data.simulator.dummies=0,2,8

defaults:
  - _mlp

_target_: advbench.sidechannel.tasks.cpa_weights.recover_weights
secret: null # a JSON file of the true parameters, for scoring only
align: auto # or true, false, rigid, piecewise
max_shift: null # in samples
activation: auto # or relu, sigmoid, tanh
curve: true # repeat the attack on 1/2, 1/4, ... of the traces
