_target_: advbench.runs.trackers.Tracker
