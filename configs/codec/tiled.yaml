_target_: advbench.watermark.codec.training.config.CodecTrainingConfig
architecture: tiled
bits: ${bits}
size: 32 # images of any size are resampled to this one for encoding and decoding
psnr: 38 # in dB
learning_rate: 0.005
anneal: true # a one-cycle learning rate schedule
distort: true # train with augmentation and distortions
gamma: 0 # the weight of the image loss; only for codec=article
