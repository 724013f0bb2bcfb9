_target_: advbench.watermark.common.removal.WeightNoiseAttack
sigmas: [0.001, 0.003, 0.006, 0.01] # standard deviations
