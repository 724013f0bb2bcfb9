# @package _global_

defaults:
  - /data: traces
  - _self_

# The input count, then each layer's width. In leakage and paper/side_channel it configures only the
# simulator, and has no effect with data.path.
layers: [3, 6, 5, 2]
data:
  simulator:
    layers: ${layers}
    activation: relu
    fused: false
    shuffle: false
    dummies: 0
