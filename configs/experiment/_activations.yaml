# @package _global_

defaults:
  - /data: traces
  - _self_

data:
  simulator:
    _target_: advbench.sidechannel.ActivationSimulator
    traces: 3400
    activations: [relu, sigmoid, tanh, softmax]
