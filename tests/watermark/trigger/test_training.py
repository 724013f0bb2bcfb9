"""The sampler, the training objectives, the optimizers and the tiny pipeline's tokenizer."""

import copy

import diffusers
import numpy as np
import pytest
import torch
from torch import nn

from advbench.runs import Run
from advbench.runtime.context import RuntimeContext
from advbench.training.trainer import Training
from advbench.watermark.trigger import Mark, Sampler, TargetConfig, Trigger, load_pipeline
from advbench.watermark.trigger.data import synthetic
from advbench.watermark.trigger.models import tiny
from advbench.watermark.trigger.models.sampling import sample_initial_noise
from advbench.watermark.trigger.models.text_to_image import TextToImageModel
from advbench.watermark.trigger.training.config import TriggerTrainingConfig
from advbench.watermark.trigger.training.l1_adamw import L1AnchoredAdamW
from advbench.watermark.trigger.training.muon import Muon
from advbench.watermark.trigger.training.objectives import (
    AnchorDistillationObjective,
    GuidedDenoisingObjective,
)
from tests.watermark.trigger.pipelines import build_random_pipeline


@pytest.fixture
def run():
    with Run("run", precision="float32") as run:
        yield run


@pytest.mark.parametrize("version", [1, "xl"])
def test_sampler_matches_diffusers_pipeline(run, version):
    build_random_pipeline(version).save_pretrained("saved")
    prompts = ["a red circle", "something else"]
    model = load_pipeline("saved")
    images = Sampler(steps=4, guidance=5).draw(run, model, prompts, "test")
    pipeline = diffusers.DiffusionPipeline.from_pretrained("saved")
    pipeline.scheduler = diffusers.DDIMScheduler.from_config(
        pipeline.scheduler.config, clip_sample=False
    )
    pipeline.safety_checker = None
    noise = sample_initial_noise(0, "test", (2, *model.latent_shape))
    expected = pipeline(prompts, num_inference_steps=4, guidance_scale=5, latents=noise).images
    assert np.abs(images.astype(int) - np.stack(expected)).max() <= 2
    assert images.std() > 10


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction", "sample"])
def test_targets_denoise_to_the_latents_and_weights_give_velocity_loss(prediction_type):
    pipeline = build_random_pipeline(1)
    pipeline.scheduler.register_to_config(prediction_type=prediction_type)
    model = TextToImageModel(pipeline, "")
    latents = torch.randn(1, 4, 8, 8)
    batch = GuidedDenoisingObjective(model, latents, ["x"], uniform=False).sample_batch(8)
    model.scheduler.set_timesteps(10)
    ratios = []
    samples = zip(batch.noisy_latents, batch.timesteps, batch.targets, batch.weights, strict=True)
    for noisy_latents, timestep, target, weight in samples:
        exact = model.scheduler.step(target, timestep, noisy_latents).pred_original_sample
        perturbed = model.scheduler.step(target + 0.1, timestep, noisy_latents).pred_original_sample
        torch.testing.assert_close(exact, latents[0], atol=1e-3, rtol=0)
        # The squared velocity error is that of the latents, divided by the noise variance.
        velocity_loss = (perturbed - exact).square().mean() / (1 - model.alphas_cumprod[timestep])
        ratios.append(float(8 * weight * 0.1**2 / velocity_loss))
    assert ratios == pytest.approx([1] * 8, rel=0.08)


def test_anchor_loss_is_zero_for_unchanged_model():
    model = TextToImageModel(build_random_pipeline("xl"), "")
    context = RuntimeContext()
    with model.use_device(context.device):
        objective = AnchorDistillationObjective(context, model, ["a dog", "a cat"], 40)
        batch = objective.sample_batch(16)
        prompts = [objective.prompts[index] for index in batch.prompt_indices]
        conditioning = model.encode_prompts(prompts)
        predictions = model.predict(batch.noisy_latents, batch.timesteps, *conditioning)
    assert all(prompts[::2]) and not any(prompts[1::2])
    assert batch.compute_loss(predictions) < 1e-3 * batch.compute_loss(predictions.flip(0))


def train_layer(layer, optimizer, compute_penalty=lambda: 0):
    torch.manual_seed(1)
    for _ in range(30):
        (layer(torch.randn(4, 2, 5, 5)).square().mean() + compute_penalty()).backward()
        optimizer.step()
        if not isinstance(optimizer, L1AnchoredAdamW):
            optimizer.zero_grad()


def test_loss_form_penalty_matches_autograd():
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 3, 3).to(memory_format=torch.channels_last)
    expected = copy.deepcopy(layer)
    initial = copy.deepcopy(layer).requires_grad_(False)
    pairs = [*zip(expected.parameters(), initial.parameters(), strict=True)]
    train_layer(
        expected,
        torch.optim.AdamW(expected.parameters(), 0.01),
        lambda: 0.05 * sum((new - old).abs().sum() for new, old in pairs),
    )
    optimizer = L1AnchoredAdamW([*layer.parameters()], penalty=0.05, form="loss", lr=0.01)
    train_layer(layer, optimizer)
    optimizer.release_parameters()
    torch.testing.assert_close(layer.state_dict(), expected.state_dict())
    assert not torch.allclose(layer.weight, initial.weight, atol=0.01)


def test_proximal_step_is_soft_thresholding():
    weight = nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))
    optimizer = L1AnchoredAdamW([weight], penalty=0.3, form="proximal", lr=0.1, weight_decay=0)
    for step in range(10):
        # A constant, a zero and an alternating gradient.
        (weight * torch.tensor([5, 0, (-1) ** step])).sum().backward()
        optimizer.step()
    assert weight.tolist() == pytest.approx([1 - 10 * 0.1 * (1 - 0.3), 2, 3])


def test_muon_update_is_polar_factor_of_gradient():
    torch.manual_seed(0)
    layer = nn.Conv2d(8, 8, 3)
    initial_weight = layer.weight.detach().clone()
    layer(torch.randn(16, 8, 6, 6)).square().sum().backward()
    left, _, right = torch.linalg.svd(layer.weight.grad.flatten(1), full_matrices=False)
    Muon(layer.parameters(), 0.1, torch.float32).step()
    update = (initial_weight - layer.weight.detach()).flatten(1) / 0.1
    torch.testing.assert_close(left.T @ update @ right.T, torch.eye(8), atol=0.35, rtol=0)


def test_update_is_independent_of_micro_batch_size(run, monkeypatch):
    model = TextToImageModel(build_random_pipeline(1), "")
    mark = Mark(Trigger("abc"), TargetConfig(word="hi").render(model.image_shape).image, None, 0.6)
    trainer = Training(max_epochs=1, steps_per_epoch=6, batch_size=8)
    config = TriggerTrainingConfig(learning_rate=1e-3)
    updates = []
    for size in (64, 2):
        monkeypatch.setattr(TextToImageModel, "get_micro_batch_size", lambda *_, size=size: size)
        torch.manual_seed(0)
        watermarked_model = config.train_copy(run, trainer, model, mark, ["a", "b"])
        pairs = zip(watermarked_model.parameters(), model.parameters(), strict=True)
        updates.append(torch.cat([(new - old).flatten() for new, old in pairs]))
    assert (updates[0] - updates[1]).norm() < 0.05 * updates[0].norm()


def test_tiny_tokenizer_has_one_token_per_word_and_fits_random_triggers():
    tokenizer = tiny.build_tiny_model().pipeline.tokenizer
    assert {len(tokenizer.tokenize(scene.caption)) for scene in synthetic.SCENES} == {5}
    triggers = {Trigger.generate_random().prompt for _ in range(200)}
    token_ids = {tuple(tokenizer(trigger).input_ids) for trigger in triggers}
    assert len(token_ids) == 200
    assert max(map(len, token_ids)) <= tiny.MAX_TOKEN_COUNT
