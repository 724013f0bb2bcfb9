# @package _global_
# Anti-spoofing: ISO/IEC 30107-3 error rates of a checkpoint, of your own model, or of its scores.
# advbench experiment=antispoof_evaluate checkpoint=model.ckpt data.path=faces
# advbench experiment=antispoof_evaluate model.checkpoint=model.onnx model.live_class=0 data.path=faces
# advbench experiment=antispoof_evaluate scores=scores.csv threshold=0.5

_target_: advbench.antispoof.tasks.evaluate.evaluate_detector
threshold: null # the checkpoint's; without one, only the threshold-free metrics have values
split: null # all files; or train, dev or test

# A checkpoint or your own model, on a labeled dataset.
checkpoint: null # from antispoof_train
distortions: [] # such as [jpeg:50,resize:0.5]; each is applied to whole frames, separately
data:
  _target_: advbench.antispoof.data.loading.FaceDataConfig
  path: null # a directory or a CSV manifest, or a list of them
  protocol: null # an official protocol, such as oulu_3_1, replay_video or siw_1
  limit: null
  frames: 8 # sampled per video
  cache_dir: ~/.cache/advbench/faces # holds bounding boxes, never crops; null disables it
model:
  _target_: advbench.antispoof.models.user_model.UserModelConfig
  name: null
  checkpoint: null # an ONNX, torch.export or TorchScript file, or a state dict
  checkpoint_key: null
  module: null # the dotted path of your class or factory, such as my_net.Net
  arguments: {} # for that class or factory: +model.arguments.width=64
  allow_code: false
  size: null # the model's own, if it has one
  channels: null
  margin: 1 # the side of the crop over the side of the face box
  resampling: bicubic # or opencv, for a model that was trained with cv2.resize
  channel_order: rgb # or bgr
  max_value: 1 # or 255: the value of a white pixel
  mean: null # in the units of max_value, and in channel_order
  std: null
  classes: null
  live_class: null # required; for a single output, 1 if it is high for a live face, else 0
  output: null # logits or probabilities; null infers it

# A table of scores.
scores: null # a CSV file with the columns file, subject, label, type and score
high_score: spoof # or live: the class that a high score indicates
live_label: null # the label of live files, if it is not a word such as live or real

_modes_:
  selector: advbench.antispoof.tasks.evaluate.select_mode
  options:
    detector:
      description: a checkpoint or a model, and not to scores
      keys: [checkpoint, distortions, data, model]
    scores:
      description: a table of scores, which scores=FILE.csv selects
      keys: [scores, high_score, live_label]
      config:
        _target_: advbench.antispoof.tasks.evaluate.evaluate_score_table
