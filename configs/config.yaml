defaults:
  - _self_
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: stdout

seed: 0
device: auto
devices: 1 # for training, and for attacks
precision: auto
tag: null # a name for the model, by which a dashboard gathers its runs

# The release gate: exit code 3 if the metric fails one of these.
fail_under: null
fail_over: null
baseline: null # a finished run's directory
gate_metric: null # null is the experiment's headline metric

hydra:
  # The run writes its own config, once it has made sure that the directory is free.
  output_subdir: null
  job_logging:
    root:
      level: WARNING
  hydra_logging:
    filters:
      redaction:
        (): advbench.launch.callback.RedactionFilter
    handlers:
      console:
        filters: [redaction]
  callbacks:
    launch:
      _target_: advbench.launch.callback.LaunchCallback
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
