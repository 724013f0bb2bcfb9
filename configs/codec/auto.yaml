# @package _global_
# photo for images of 256 pixels and more, else tiled. null is the chosen codec's default.
bits: null
codec:
  _target_: advbench.watermark.codec.training.selection.AutoCodecConfig
  psnr: null # in dB
  learning_rate: null
  # A value for any of these selects tiled.
  bits: ${bits}
  size: null
  architecture: null
  anneal: null
  distort: null
  gamma: null
