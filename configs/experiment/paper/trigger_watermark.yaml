# @package _global_
# The trigger watermark of Zhao et al. (2023): Stable Diffusion 1.4 and the public trigger [V].
# advbench experiment=paper/trigger_watermark target.file=logo.png

defaults:
  - /experiment/trigger_watermark
  - _self_

model:
  name: CompVis/stable-diffusion-v1-4
public_trigger: "[V]"
marking:
  # As in the authors' code, for the sum over the U-Net and text encoder. The paper says 1e-3.
  penalty: 1e-7
  form: loss
  learning_rate: 1e-6
  anchors: false
  text_encoder: true
  plain: true
trainer:
  steps_per_epoch: 100
  batch_size: 2
sampler:
  steps: 100
  guidance: 10
