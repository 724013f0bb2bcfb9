# @package _global_

defaults:
  - _sampler
  - /data@reference: images
  - _self_

reference: # the images that quality is measured against
  _target_: advbench.images.open_optional_images
  labels: false
  split: all
quality:
  _target_: advbench.watermark.generator.evaluation.feature_extractor.FeatureExtractor
  name: inception_v3.tv_in1k # a timm model, or fid for the standard Inception network
  weights_file: null
