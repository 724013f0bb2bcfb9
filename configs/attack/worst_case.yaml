_target_: advbench.adversarial.WorstCase
eps: 8/255
norm: linf
steps: 100 # of a full APGD run
rivals: 9 # target classes per image, in descending order of their clean logits
queries: 5000 # of a full Square Attack
points: 16 # eps values on the robust accuracy curve; 1 skips the curve
