# @package _global_

defaults:
  - _text_to_image
  - /trainer: default
  - _self_

model:
  _target_: advbench.watermark.trigger.training.model_source.select_model_source
  name: null # a Hub name or a diffusers directory; null pretrains the tiny pipeline
  variant: null # such as fp16
  vae_steps: 2500 # the tiny pipeline's pretraining
  unet_steps: 3000
marking:
  _target_: advbench.watermark.trigger.training.config.TriggerTrainingConfig
  penalty: 0.05 # λ
  form: proximal # or loss
  learning_rate: null # null scales it with the U-Net's size
  anchors: true # distill the original predictions for other prompts
  text_encoder: false
  plain: false # true is the model's standard loss, at a constant learning rate
trainer:
  max_epochs: 10
  steps_per_epoch: 300
  batch_size: 8
clip: auto # a CLIP model's name or directory, or null
samples: 50
