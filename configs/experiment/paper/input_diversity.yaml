# @package _global_
# DI-FGSM (Xie et al., 2019) and two baselines, transferred between two new CIFAR-10 models.
# advbench experiment=paper/input_diversity data.path=cifar10

defaults:
  - /experiment/classifier_train
  - /model@target: small_resnet
  - /attack@attacks.difgsm: difgsm
  - /attack@attacks.ifgsm: ifgsm
  - /attack@attacks.mifgsm: mifgsm
  - _self_

_target_: advbench.adversarial.tasks.train.train_and_transfer
data:
  name: CIFAR10
eps: 16/255
alpha: 2/255
attacks:
  difgsm: {eps: "${eps}", alpha: "${alpha}", seed: "${seed}", diversity: shrink, pad: 5}
  ifgsm: {eps: "${eps}", alpha: "${alpha}"}
  mifgsm: {eps: "${eps}", alpha: "${alpha}"}
