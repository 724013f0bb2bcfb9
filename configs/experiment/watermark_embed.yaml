# @package _global_
# Watermark: write watermarked copies of an image, a directory or a dataset.
# advbench experiment=watermark_embed data.path=photos payload=17

defaults:
  - _watermark

_target_: advbench.watermark.codec.tasks.embed.embed_watermark
checkpoint: null # null is the photo codec that comes with advbench
payload: null # 0 to 4294967295; null is 0. A tiled or article codec has none
key_file: null # null creates a random key, and saves it as key.json
psnr: null # in dB, higher is less visible; null uses the codec's
watermark: null # your own ImageWatermark, as watermark._target_=my.Class
