# @package _global_

sampler:
  _target_: advbench.watermark.trigger.Sampler
  steps: 20
  guidance: null # 7.5, or 3 for the tiny pipeline
prompts: # ordinary prompts: `count` for evaluation, and the rest as anchors in training
  _target_: advbench.watermark.trigger.data.prompts.PromptConfig
  file: null # one prompt per line; null selects built-in prompts
  count: 200
  repeats: 1
