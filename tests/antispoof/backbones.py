"""A tiny DINOv2 with random weights, saved as the hub stores it."""

import torch
from transformers import AutoConfig, AutoModel

TINY_OPTIONS = {"size": 56, "blocks": [1, 2]}


def save_tiny_backbone(directory, model_type="dinov2_with_registers"):
    torch.manual_seed(0)
    options = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = AutoModel.from_config(
        AutoConfig.for_model(model_type, image_size=98, patch_size=14, **options)
    )
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    return model.eval()
