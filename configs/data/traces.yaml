_target_: advbench.sidechannel.open_traces
path: null # a file or directory; null uses the simulator
limit: null # the number of leading traces to keep
window: null # [start,stop], in samples
# Arrays are found by their default names. Set another name, a file, or false to ignore the array.
traces: null
inputs: null
labels: null
keys: null
split: attack # or profiling, in an ASCAD file
transpose: false # true if each column is a trace
simulator:
  _target_: advbench.sidechannel.MlpSimulator
  traces: 5000
  noise: 1.5 # standard deviation, in bits of Hamming weight
  jitter: 0 # the probability of a stall at each instruction
  seed: ${seed}
_only_with_:
  path: [traces, inputs, labels, keys, split, transpose]
_only_without_:
  path: [simulator]
