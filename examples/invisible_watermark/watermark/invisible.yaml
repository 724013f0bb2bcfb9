# @package _global_
# advbench --config-dir examples/invisible_watermark experiment=watermark_distortions +watermark=invisible

tag: ${watermark.method}
watermark:
  _target_: invisible.InvisibleWatermark
  method: dwtDct # or dwtDctSvd, rivaGan
  strength: 1 # 1 is the library's default
  payloads: [] # for watermark_detect: those that were embedded
  false_alarm_rate: 1e-6
  key: 0
