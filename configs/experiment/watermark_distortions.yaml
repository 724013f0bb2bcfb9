# @package _global_
# Watermark: plot the detection rate against the strength of each distortion.
# advbench experiment=watermark_distortions data.path=photos

defaults:
  - watermark_embed

distortions: [
  noise:0.015, noise:0.05, noise:0.1, noise:0.2,
  brightness:0.25, brightness:0.5, brightness:1.5, brightness:2, brightness:3,
  mask:0.25, mask:0.5, mask:0.75, mask:0.9,
  jpeg:10, jpeg:20, jpeg:30, jpeg:50, jpeg:90,
  resize:0.125, resize:0.25, resize:0.5,
  crop:0.6, crop:0.7, crop:0.8, crop:0.9,
  rotate:1, rotate:2, rotate:3, rotate:5,
  saturation:0, saturation:0.25, saturation:0.5,
  grayscale, mirror, turn:1,
  border:0.1, caption:0.1, area:0.25, area:0.5, screenshot:0.75, collage:2,
  webp:50, webp:75, blur:1, blur:2,
  resize:0.5+jpeg:85, area:0.5+jpeg:85, rotate:30+jpeg:85,
]
