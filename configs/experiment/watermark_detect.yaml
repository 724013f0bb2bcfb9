# @package _global_
# Watermark: a prediction, the payload and a p-value for each image.
# advbench experiment=watermark_detect key_file=key.json data.path=found

defaults:
  - _watermark

_target_: advbench.watermark.codec.tasks.detect.detect_watermark
key_file: null # required, unless watermark is set
checkpoint: null # only a tiled or article codec's key needs it
commitment: null # what embedding printed; the key must match it
watermark: null # your own ImageWatermark, as watermark._target_=my.Class
