_target_: advbench.images.open_images
path: null # the example images
limit: null
labels: true
batch_size: null # derived from the image size
name: null # a torchvision dataset, such as CIFAR100 or MNIST
split: null # test, train or all; by default the test split, if there are splits
bit_depth: null # the bits in use in 16-bit files, such as 12
