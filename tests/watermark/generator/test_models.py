"""The DDPM and EDM parameterizations, their samplers, and saving."""

import diffusers
import numpy as np
import pytest
import torch

from advbench.errors import ConfigError
from advbench.runtime.context import RuntimeContext
from advbench.watermark.generator import Sampler, load_generator
from advbench.watermark.generator.models.ddpm import DdpmModel
from tests.watermark.generator.helpers import TINY_EDM, build_random_edm


def make_rngs(count):
    return [torch.Generator().manual_seed(seed) for seed in range(count)]


def build_gaussian_ddpm(scheduler, bias=0.0):
    """A model that predicts the noise optimally for data from N(0, 0.5²), plus `bias`."""

    def predict_noise(images, timestep, _labels):
        alpha_cumprod = scheduler.alphas_cumprod[timestep]
        variance = 0.25 * alpha_cumprod + 1 - alpha_cumprod
        return images * (1 - alpha_cumprod).sqrt() / variance + bias

    generator = DdpmModel(TINY_EDM.build_unet(), scheduler, "")
    generator.run_unet = predict_noise
    return generator


def test_edm_preconditioning_and_loss_match_karras_et_al():
    generator = build_random_edm()
    x = torch.randn(2, 3, 32, 32)
    sigma = torch.tensor([0.1, 7]).view(-1, 1, 1, 1)
    variance = sigma**2 + 0.25
    output = generator.unet(x / variance.sqrt(), sigma.flatten().log() / 4).sample
    expected = 0.25 / variance * x + sigma * 0.5 / variance.sqrt() * output
    assert torch.allclose(generator.denoise(x, sigma, None), expected, atol=1e-4)
    assert torch.allclose(generator.compute_loss_weight(sigma), variance / (sigma * 0.5) ** 2)
    log_sigmas = generator.sample_training_sigmas(20_000).log()
    assert float(log_sigmas.mean()) == pytest.approx(-1.2, abs=0.04)
    assert float(log_sigmas.std()) == pytest.approx(1.2, abs=0.04)


@torch.no_grad()
def test_heun_sampler_has_second_order_error_on_gaussian_data():
    # An untrained network outputs 0, which is the optimal denoiser for N(0, 0.25).
    generator = TINY_EDM.build_model()
    expected = 80 * generator.sample_initial_noise(make_rngs(1)) * 0.5 / (80**2 + 0.25) ** 0.5
    errors = []
    for steps in (18, 36):
        trajectory = list(generator.iter_denoising_steps(make_rngs(1), None, "heun", steps))
        assert len(trajectory) == steps
        errors.append(float((trajectory[-1] - expected).norm() / expected.norm()))
    assert errors[0] < 0.07
    assert errors[0] / errors[1] > 3.5


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction", "sample"])
def test_ddpm_denoise_matches_scheduler(prediction_type):
    scheduler = diffusers.DDPMScheduler(prediction_type=prediction_type, clip_sample=False)
    generator = DdpmModel(build_random_edm().unet, scheduler, "")
    x = torch.randn(1, 3, 32, 32)
    alpha = scheduler.alphas_cumprod[300].sqrt()
    expected = scheduler.step(generator.unet(x, 300).sample, 300, x).pred_original_sample
    sigma = generator.snap_sigma(((1 - alpha**2).sqrt() / alpha * 1.001).view(1, 1, 1, 1))
    assert torch.allclose(generator.denoise(x / alpha, sigma, None), expected, atol=1e-3)


@pytest.mark.parametrize("spacing", ["leading", "linspace", "trailing"])
@pytest.mark.parametrize(("method", "steps"), [("ddim", 61), ("ddim", 500), ("dpm", 30)])
def test_ddpm_samplers_reproduce_gaussian_data(spacing, method, steps):
    scheduler = diffusers.DDPMScheduler(
        beta_schedule="sigmoid", timestep_spacing=spacing, clip_sample=False
    )
    generator = build_gaussian_ddpm(scheduler)
    *_, images = generator.iter_denoising_steps(make_rngs(1), None, method, steps)
    assert float(images.std()) == pytest.approx(0.5, abs=0.05)
    with pytest.raises(ConfigError, match="500 or 1000") as error:
        next(generator.iter_denoising_steps(make_rngs(1), None, "ddim", 600))
    assert error.value.key == "sampler.steps"


def test_cosine_schedule_sampling_tolerates_prediction_error():
    scheduler = diffusers.DDPMScheduler(beta_schedule="squaredcos_cap_v2")
    generator = build_gaussian_ddpm(scheduler, bias=1e-3)
    *_, images = generator.iter_denoising_steps(make_rngs(2), None, "dpm", 14)
    assert float(images.mean()) == pytest.approx(0, abs=0.06)
    assert float(images.std()) == pytest.approx(0.5, abs=0.06)


def test_sample_is_independent_of_sample_count():
    generator = build_random_edm(class_count=3)

    def generate(count, **options):
        return Sampler(steps=2).generate_samples(
            RuntimeContext(), generator, count, balance_classes=True, **options
        )

    few = generate(2)
    many = generate(11)
    assert np.abs(few.images_uint8.astype(int) - many.images_uint8[:2]).max() <= 1
    assert many.labels[:9].bincount().tolist() == [3, 3, 3]
    assert not np.array_equal(few.images_uint8, generate(2, purpose="other").images_uint8)


def test_sample_labels_are_independent_by_default():
    """Balanced classes would bias the kernel distance downward."""
    generator = TINY_EDM.build_model(class_count=4)
    samples = Sampler(steps=2).generate_samples(RuntimeContext(), generator, 16)
    assert samples.labels.bincount().tolist() != [4, 4, 4, 4]
    assert set(samples.labels.tolist()) <= {0, 1, 2, 3}


def test_saved_edm_runs_as_diffusers_pipeline():
    generator = build_random_edm(class_count=3, weight_std=0.02).eval()
    generator.save("saved")
    assert load_generator("saved").describe()["sha256"] == generator.describe()["sha256"]
    pipeline = diffusers.DiffusionPipeline.from_pretrained("saved")
    noise = generator.sample_initial_noise(make_rngs(1))
    actual = pipeline(latents=noise, class_labels=2, num_inference_steps=100, output_type="pt")
    with torch.no_grad():
        *_, expected = generator.iter_denoising_steps(make_rngs(1), torch.tensor([2]), "heun", 50)
    assert (actual.images - (expected / 2 + 0.5).clamp(0, 1)).abs().mean() < 0.02
