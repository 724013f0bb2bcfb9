# @package _global_
# The weight recovery of Park, Lee and Kim (2022): ten CPAs recover the weight 4.84.
# advbench experiment=paper/side_channel data.path=traces.h5 input=1

defaults:
  - /experiment/_mlp

_target_: advbench.sidechannel.tasks.cpa_weights.recover_single_weight
input: 0 # the index of the input whose first product is attacked
secret: null # a JSON file of the true parameters, for scoring only
data:
  simulator:
    first_weight: 4.84
