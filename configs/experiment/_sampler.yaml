# @package _global_

sampler:
  _target_: advbench.watermark.generator.Sampler
  method: null # dpm, ddim or ddpm; heun for EDM
  steps: null # null is the method's default
