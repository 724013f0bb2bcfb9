_target_: advbench.adversarial.training.config.ClassifierConfig
name: cnn # or resnet, or a name from timm, which starts from random weights
width: null # 32 channels in the first layer; an architecture from timm has a fixed width
size: null # the size of the images
