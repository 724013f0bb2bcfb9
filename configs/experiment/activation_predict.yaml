# @package _global_
# Side channel: identify the activation function in each trace, or predict unknown.
# advbench experiment=activation_predict checkpoint=model.ckpt data.path=new.h5

defaults:
  - _activations

_target_: advbench.sidechannel.tasks.activation_predict.predict_activations
checkpoint: ???
data:
  simulator:
    traces: 400
