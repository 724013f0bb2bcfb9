# @package _global_
# Side channel: recover an AES-128 key by correlation power analysis.
# advbench experiment=cpa_aes data.path=capture.cwp align=true

defaults:
  - /data: traces
  - _self_

_target_: advbench.sidechannel.tasks.cpa_aes.recover_aes_key
align: false # or true, rigid, piecewise
max_shift: null # in samples
data:
  simulator:
    _target_: advbench.sidechannel.AesSimulator
    traces: 500
