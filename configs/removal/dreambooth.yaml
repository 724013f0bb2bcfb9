_target_: advbench.watermark.trigger.attacks.dreambooth.DreamBoothAttack
steps: [200, 400, 800] # each count is a separate fine-tuning
prompt: null # describes the subject in data.path, such as "a photo of sks dog"
learning_rate: null # null scales it with the U-Net's size
batch_size: 4
