# @package _global_
# Anti-spoofing: set a checkpoint's threshold from live faces of your own camera.
# advbench experiment=antispoof_calibrate checkpoint=model.ckpt data.path=live_faces

_target_: advbench.antispoof.tasks.calibrate.calibrate_checkpoint
_personal_: [data.path] # the name of a directory often identifies a person
checkpoint: ???
bpcer: 0.03 # the bound on a new subject's expected BPCER; it needs 1 / bpcer - 1 subjects
data:
  _target_: advbench.antispoof.data.loading.LiveFaceDataConfig
  path: ??? # live images or videos, preferably in one directory per subject
  limit: null
  frames: 8 # sampled per video
  cache_dir: ~/.cache/advbench/faces # holds bounding boxes, never crops; null disables it
