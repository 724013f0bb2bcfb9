# @package _global_
# One page over any directory of runs, as every sweep writes for its own.
# advbench experiment=dashboard data.path=outputs

_target_: advbench.report.dashboard.build_dashboard
_run_: false
data:
  path: outputs
