# @package _global_

target: # set at most one; the default is a QR code
  _target_: advbench.watermark.trigger.TargetConfig
  file: null
  word: null
  qr: null
