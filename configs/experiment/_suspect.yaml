# @package _global_

checkpoint: ???
key_file: ???
false_alarm_rate: 1e-6
model:
  _target_: advbench.watermark.generator.load_generator
  name: ???
