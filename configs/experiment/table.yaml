# @package _global_
# Mean ± standard deviation over seeds, as CSV, Markdown, LaTeX and a vector figure.
# advbench experiment=table data.path=outputs rows=attack columns=attack.eps

_target_: advbench.report.table.task.build_table
_run_: false
data:
  path: outputs
rows: null # a config key, or a list of keys; null infers it from the settings that vary
columns: null
metric: null # the headline
x_metric: null # such as psnr: the figure plots metric against it, with one curve per row
where: [] # keeps the runs that match, as in [attack.norm:linf,model.name:resnet18]
exclude: [] # drops the runs that match, in the same syntax
average_over: [] # keys that may differ within a cell, as seed does, such as [model.checkpoint]
