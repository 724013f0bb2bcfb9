# @package _global_
# Watermark: does a suspect text-to-image model generate your target image for your trigger?
# advbench experiment=trigger_verify trigger_file=trigger.json model.name=suspect
# advbench experiment=trigger_verify trigger_file=trigger.json data.path=suspect-images

defaults:
  - _text_to_image
  - /data: images
  - /data@others: images
  - _self_

_target_: advbench.watermark.trigger.tasks.verify.verify_watermark
_secrets_: [data.path, others.path] # many programs name an image after its prompt
trigger_file: ???
model:
  _target_: advbench.watermark.trigger.models.loading.load_optional_pipeline
  name: null
  variant: null
data: # the suspect's images for the trigger
  _target_: advbench.images.open_optional_images
  _partial_: true # the task opens them, to redact file names in errors
  labels: false
  split: all
others: # its images for other prompts
  _target_: advbench.images.open_optional_images
  _partial_: true
  labels: false
  split: all
prompts:
  count: 32
samples: 32
