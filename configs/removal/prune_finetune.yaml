defaults:
  - finetune
  - _self_

prune: 0.03
