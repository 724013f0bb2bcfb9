# @package _global_
# Watermark: is a watermarked generator as good as a control that was trained without it?
# advbench experiment=diffusion_quality marked.name=run/generator reference.path=test.h5

defaults:
  - _marking

_target_: advbench.watermark.generator.tasks.quality.evaluate_quality
marked:
  _target_: advbench.watermark.generator.load_generator
  name: ???
reference:
  path: ???
samples: 500
margin: 0.1 # the relative increase in kernel distance that must be ruled out
degrade: 0.005 # the std of weight noise on a copy of the control, which should not pass
