_target_: advbench.runs.trackers.WandbTracker
mode: offline
project: advbench
entity: null
name: null
group: null
tags: null
dir: null # the run directory
