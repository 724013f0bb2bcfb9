# @package _global_
# The perceptual mask and the host suppressor of the photo watermark.
bits: null # only the tiled and article codecs have a key length
codec:
  _target_: advbench.watermark.codec.training.selection.build_photo_config
  bits: ${bits}
  psnr: 43 # the minimum, in dB
  learning_rate: 0.003
