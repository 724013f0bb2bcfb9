_target_: advbench.adversarial.Square
eps: 8/255
norm: linf
steps: 5000 # queries per image
targeted: false
early_exit: false
