_target_: advbench.adversarial.load_classifier
name: null # resnet50.tv_in1k, unless module or checkpoint defines the architecture
checkpoint: null
checkpoint_key: null # selects one of several state dicts in the checkpoint
module: null # the dotted path of your class or factory, such as my_net.Net
arguments: {} # for that class or factory: +model.arguments.width=64
allow_code: false # loads a TorchScript file, or a .pt2 file that could run code
# Each null keeps the value in the model's pretrained config.
channels: null
size: null
crop: null
interpolation: null
mean: null
std: null
classes: null
