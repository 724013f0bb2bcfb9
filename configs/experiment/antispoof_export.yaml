# @package _global_
# Anti-spoofing: export a checkpoint to ONNX, with its preprocessing and its threshold.
# advbench experiment=antispoof_export checkpoint=model.ckpt

_target_: advbench.antispoof.tasks.export.export_tree
checkpoint: ???
