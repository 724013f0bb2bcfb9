# @package _global_
# Anti-spoofing: classify each face in an image, a video or a directory as live or spoof.
# advbench experiment=antispoof_predict checkpoint=model.ckpt data.path=photo.jpg

_target_: advbench.antispoof.tasks.predict.predict_spoofs
_personal_: [data.path] # the name of an image or a directory often identifies a person
checkpoint: ???
data:
  _target_: advbench.antispoof.data.loading.MediaDataConfig
  path: null # an example portrait
  limit: null
  frames: 8 # sampled per video
