_target_: advbench.watermark.common.removal.PruningAttack
shares: [0.01, 0.03, 0.1] # fractions of the weights
smallest: false # true prunes each layer by magnitude, false at random
