"""An untrained Stable Diffusion pipeline for 32-pixel images, built from diffusers' classes."""

import string
from itertools import pairwise, product
from typing import Any

import diffusers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from advbench.watermark.trigger.data import synthetic
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

MAX_TOKEN_COUNT = 24
WIDTH = 64
# Many channels at a low resolution: one latent pixel must encode 16 modules of a QR code.
LATENT_CHANNELS = 16
END_OF_WORD = "</w>"


def build_tiny_model() -> TextToImageModel:
    """The tiny pipeline with random weights, from torch's global random state."""
    tokenizer = _build_tokenizer()
    text_config = transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=4,
        max_position_embeddings=MAX_TOKEN_COUNT,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    # `load_pipeline` selects the domain by this stored key.
    text_config.advbench_world = "shapes"
    vae = diffusers.AutoencoderKL(
        sample_size=synthetic.IMAGE_SIZE,
        block_out_channels=(16, 32, 32),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        latent_channels=LATENT_CHANNELS,
        norm_num_groups=1,
        mid_block_add_attention=False,
        scaling_factor=1.0,
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=synthetic.IMAGE_SIZE // 4,
        in_channels=LATENT_CHANNELS,
        out_channels=LATENT_CHANNELS,
        block_out_channels=(WIDTH, WIDTH),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=WIDTH,
        attention_head_dim=4,
        norm_num_groups=4,
        use_linear_projection=True,
    )
    scheduler = diffusers.DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )
    encoder: Any = transformers.CLIPTextModel(text_config)
    # The scale that the captions' embeddings reach in training, so that the untrained embeddings
    # of rare tokens are as distinct as they are in CLIP.
    torch.nn.init.normal_(encoder.get_input_embeddings().weight, std=0.3)
    components = vae, encoder, tokenizer, unet, scheduler, None, None
    pipeline = diffusers.StableDiffusionPipeline(*components, requires_safety_checker=False)
    return TextToImageModel(pipeline, "the tiny pipeline", synthetic.SHAPES_DOMAIN)


def _build_tokenizer() -> transformers.CLIPTokenizer:
    """BPE with a token per caption word and, as in CLIP, per byte and for many rare subwords."""
    merges: list[Any] = []
    for word in (*synthetic.COLORS, *synthetic.SHAPES, "on"):
        subwords = [*word[:-1], word[-1] + END_OF_WORD]
        while pairs := list(pairwise(subwords)):
            # BPE applies the earliest matching merge, so this must too.
            pair = next((merge for merge in merges if merge in pairs), pairs[0])
            if pair not in merges:
                merges.append(pair)
            index = pairs.index(pair)
            subwords[index : index + 2] = ["".join(pair)]
    letters = string.ascii_lowercase
    endings = [*letters, *(letter + END_OF_WORD for letter in letters)]
    merges += [pair for pair in product(letters, endings) if pair not in merges]
    alphabet = [byte + end for end in ("", END_OF_WORD) for byte in sorted(ByteLevel.alphabet())]
    tokens = dict.fromkeys([*alphabet, *map("".join, merges), "<|startoftext|>", "<|endoftext|>"])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return transformers.CLIPTokenizer(
        vocab=vocabulary, merges=merges, model_max_length=MAX_TOKEN_COUNT
    )
