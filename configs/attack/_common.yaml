eps: 8/255 # for pixel values in [0, 1]
alpha: null # the step size; null derives it from eps and steps
steps: 10
targeted: false
early_exit: false
