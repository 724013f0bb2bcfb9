"""Time a watermark fine-tuning step against a diffusers loop that has the penalty in its loss.

The weights are random, which does not affect the time. Both loops use the same batch size and
precision. `--memory-cap` limits the GPU memory to that many GB, to emulate a smaller GPU.
"""

import argparse
import gc
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import diffusers
import lightning
import numpy as np
import torch
import torch.nn.functional as F
import transformers

from advbench.images.conversion import to_images
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.watermark.trigger import Mark, TargetConfig, Trigger
from advbench.watermark.trigger.models.text_to_image import TextToImageModel
from advbench.watermark.trigger.models.tiny import build_tiny_model
from advbench.watermark.trigger.training.config import TriggerTrainingConfig

WARMUP_STEPS = 5


def build_stable_diffusion(widths: tuple[int, ...], latent_size: int) -> TextToImageModel:
    """With `widths` of 320, 640, 1280 and 1280, it has the tensor shapes of version 1."""
    tokenizer = build_tiny_model().pipeline.tokenizer
    tokenizer.model_max_length = 77
    text_config = transformers.CLIPTextConfig(
        hidden_size=768, intermediate_size=3072, num_attention_heads=12
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
    )
    unet = diffusers.UNet2DConditionModel(
        latent_size, block_out_channels=widths, cross_attention_dim=768
    )
    scheduler = diffusers.DDIMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", clip_sample=False, steps_offset=1
    )
    encoder = transformers.CLIPTextModel(text_config)
    components = vae, encoder, tokenizer, unet, scheduler, None, None
    pipeline = diffusers.StableDiffusionPipeline(*components, requires_safety_checker=False)
    return TextToImageModel(pipeline, "random weights")


MODEL_BUILDERS: dict[str, Callable[[], TextToImageModel]] = {
    "miniature": build_tiny_model,
    "narrow": lambda: build_stable_diffusion((64, 128, 256, 256), 16),
    "sd1": lambda: build_stable_diffusion((320, 640, 1280, 1280), 64),
}


def run_baseline_loop(
    run: Run, model: TextToImageModel, mark: Mark, trainer: Training, text_encoder: bool
) -> list[float]:
    """diffusers' DreamBooth example with a fused AdamW. Returns the end time of each step."""
    device = run.device
    batch_size = trainer.batch_size
    pipeline = model.to(device).to(memory_format=torch.contiguous_format).pipeline
    networks = [pipeline.unet, pipeline.text_encoder] if text_encoder else [pipeline.unet]
    parameters = [*torch.nn.ModuleList(networks).requires_grad_().parameters()]
    initial_values = [parameter.detach().clone() for parameter in parameters]
    optimizer = torch.optim.AdamW(parameters, 1e-6, fused=True)
    images = (2 * to_images(mark.target[None]) - 1).repeat(batch_size, 1, 1, 1).to(device)
    tokens = pipeline.tokenizer(
        [mark.trigger.prompt] * batch_size, padding="max_length", return_tensors="pt"
    )
    end_times = []
    for _ in range(trainer.steps_per_epoch or 1):
        with torch.autocast(device.type, torch.bfloat16, run.precision == "bfloat16"):
            latents = 0.18215 * pipeline.vae.encode(images).latent_dist.sample().float()
            noise = torch.randn_like(latents)
            timesteps = torch.randint(1000, (batch_size,), device=device)
            embeddings = pipeline.text_encoder(tokens.input_ids.to(device))[0]
            noisy_latents = pipeline.scheduler.add_noise(latents, noise, timesteps)
            predictions = pipeline.unet(noisy_latents, timesteps, embeddings).sample
        pairs = zip(parameters, initial_values, strict=True)
        drift = sum((parameter - initial).abs().sum() for parameter, initial in pairs)
        loss = F.mse_loss(predictions.float(), noise) + 1e-7 * drift
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Wait for the GPU.
        end_times.append(time.perf_counter())
    return end_times


def run_advbench_loop(
    run: Run, model: TextToImageModel, mark: Mark, trainer: Training, text_encoder: bool
) -> list[float]:
    """The default config, or with `text_encoder` that of Zhao et al. (2023)."""
    config = TriggerTrainingConfig(anchors=trainer.batch_size > 2)
    if text_encoder:
        config = TriggerTrainingConfig(
            penalty=1e-7, form="loss", anchors=False, text_encoder=True, plain=True
        )
    end_times = []

    class StepTimer(lightning.Callback):
        def on_train_batch_end(self, _trainer: Any, _module: Any, output: Any, *_: Any) -> None:
            output["loss"].item()  # Wait for the GPU.
            end_times.append(time.perf_counter())

    with model.use_device(run.device):
        module = config.build_module(run.context, trainer, model, mark, ["a dog", "a cat"])
        module.configure_callbacks = StepTimer  # type: ignore[method-assign]
        module.fit(run, trainer, "marking")
    return end_times


def measure_step_time(
    run_loop: Callable[..., list[float]], run: Run, model: TextToImageModel, *arguments: Any
) -> tuple[float, str]:
    """The median step time in milliseconds, and a table cell with it and the peak GPU memory."""
    is_gpu = run.device.type == "cuda"
    if is_gpu:
        model.cpu()
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    try:
        end_times = run_loop(run, model.copy(), *arguments)
    except torch.OutOfMemoryError:
        return np.nan, "out of memory"
    milliseconds = 1000 * float(np.median(np.diff(end_times)[WARMUP_STEPS:]))
    peak_memory = f", {torch.cuda.max_memory_reserved() / 2**30:.1f} GB" if is_gpu else ""
    return milliseconds, f"{milliseconds:.0f} ms{peak_memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODEL_BUILDERS, default="miniature")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--memory-cap", type=float)
    options = parser.parse_args()
    if options.memory_cap:
        total_bytes = torch.cuda.get_device_properties().total_memory
        torch.cuda.set_per_process_memory_fraction(options.memory_cap * 2**30 / total_bytes)
    model = MODEL_BUILDERS[options.model]()
    target = TargetConfig(qr="advbench").render(model.image_shape).image
    mark = Mark(Trigger.generate_random(), target, None, 0.8)
    cases = [(batch_size, False) for batch_size in options.batch_sizes]
    cases.append((options.batch_sizes[0], True))
    print("| model | batch size | text encoder | baseline | advbench | speedup |")
    with TemporaryDirectory() as directory, Run(directory) as run:
        for batch_size, text_encoder in cases:
            trainer = Training(max_epochs=1, steps_per_epoch=options.steps, batch_size=batch_size)
            arguments = run, model, mark, trainer, text_encoder
            baseline_time, baseline_cell = measure_step_time(run_baseline_loop, *arguments)
            advbench_time, advbench_cell = measure_step_time(run_advbench_loop, *arguments)
            encoder_cell = "trained" if text_encoder else "frozen"
            speedup = f"{baseline_time / advbench_time:.1f}×"
            cells = options.model, batch_size, encoder_cell, baseline_cell, advbench_cell, speedup
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
