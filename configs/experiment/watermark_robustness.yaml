# @package _global_
# Watermark: remove or forge it by averaging, copying and regeneration, or by gradient attacks.
# advbench experiment=watermark_robustness key_file=key.json data.path=photos
# advbench experiment=watermark_robustness checkpoint=model.ckpt key_file=key.json goal=forge

defaults:
  - _robustness
  - _watermark
  - _self_

_target_: advbench.watermark.codec.tasks.robustness.attack_watermark
checkpoint: null # null uses the photo watermark's own codec
key_file: null # null derives a key from the seed
size: null # images are resized and cropped to this size; null is 128 for gradient attacks, else up to 512

# Black-box attacks, on any watermark.
attacks: null # of [averaging,copying,regeneration]; null is all, or gradient attacks on a tiled checkpoint
watermark: null # your own ImageWatermark, as watermark._target_=my.Class
psnr: null # in dB; null uses the codec's
payload: null # null draws it from the seed
residual_counts: [10, 100, 1000]
residual_gain: 1 # multiplies each residual that is subtracted or added
attacker_data:
  _target_: advbench.images.open_optional_images
  path: null # null gives the attacker every second image of data.path
  limit: null
  labels: false
  split: all
regeneration:
  _target_: advbench.watermark.codec.attacks.regeneration.RegenerationConfig
  name: stabilityai/sd-vae-ft-mse # or a directory
  limit: 8 # the number of images; null is all

# Gradient attacks, on a tiled or article codec.
goal: remove # or forge
attacker_checkpoint: null # another codec's checkpoint; null gives the attacker your decoder and key

_modes_:
  selector: advbench.watermark.codec.tasks.robustness.select_mode
  options:
    black_box:
      description: the black-box attacks, which attacks=[averaging,copying,regeneration] selects
      keys: [
        attacks, watermark, psnr, payload, distortions,
        residual_counts, residual_gain, attacker_data, regeneration,
      ]
    gradient:
      description: the gradient attacks, which run on a tiled or article checkpoint if attacks is null
      keys: [goal, attacker_checkpoint, attack, quantize]
      keep: [data.path, data.limit]
      defaults:
        size: 128
      config:
        _target_: advbench.adversarial.tasks.robustness.evaluate_robustness
        data:
          _target_: advbench.watermark.codec.models.classifier_adapter.load_attack_dataset
          goal: ${goal}
          size: ${size}
          checkpoint: ${checkpoint}
          key_file: ${key_file}
        model:
          _target_: advbench.watermark.codec.models.classifier_adapter.load_detector
          checkpoint: ${checkpoint}
          key_file: ${key_file}
          false_alarm_rate: ${false_alarm_rate}
        surrogate:
          _target_: advbench.watermark.codec.models.classifier_adapter.load_surrogate_detector
          own_codec: ${attacker_checkpoint}
          checkpoint: ${checkpoint}
          key_file: ${key_file}
          false_alarm_rate: ${false_alarm_rate}
