"""transformers models, compared with their own image processors and forward passes."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from advbench.adversarial import load_classifier
from advbench.errors import ConfigError
from advbench.images.conversion import to_images
from advbench.models.image_processors import measure_processor
from tests import helpers

PHOTO = Image.fromarray(helpers.make_random_images(1, side=12)[0]).resize((75, 50))
CLASSES = ["owl", "cat", "dog"]


def expect_config_error(key, pattern):
    return pytest.raises(ConfigError, match=pattern, check=lambda error: error.key == key)


def build_vit(model_class="ViTForImageClassification", classes=CLASSES):
    config = transformers.ViTConfig(
        image_size=16,
        patch_size=8,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        initializer_range=0.5,
        id2label=dict(enumerate(classes)),
    )
    return getattr(transformers, model_class)(config).eval()


def save_model(network, directory="vit"):
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    processor.save_pretrained(directory)
    network.save_pretrained(directory)
    return processor


def compute_logits(model, image):
    return model(to_images(model.preprocessing.resize_and_crop(np.array(image))[None].copy()))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"size": {"height": 24, "width": 32}}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ViT", {"do_resize": False}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.9}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": {"height": 30, "width": 30}}),
        ("DeiT", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("EfficientNet", {}),
    ],
)
def test_preprocessing_matches_the_processor(name, options):
    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    settings = measure_processor(processor, 3)
    expected = processor(PHOTO, return_tensors="np")["pixel_values"][0].transpose(1, 2, 0)
    expected = expected[..., ::-1] if settings.is_bgr else expected
    expected = 255 * (expected * settings.std + settings.mean)
    pixels = settings.preprocessing.resize_and_crop(np.array(PHOTO))
    assert np.abs(pixels - expected).mean() < 0.5


def test_directory_matches_the_model():
    network = build_vit()
    processor = save_model(network)
    model = load_classifier("vit")
    expected = network(**processor(PHOTO, return_tensors="pt")).logits
    torch.testing.assert_close(compute_logits(model, PHOTO), expected, atol=0.02, rtol=0)
    assert model.classes == CLASSES
    assert "transformers" in model.notes[0]


@pytest.mark.parametrize("checkpoint", ["tuned.pt", "tuned/model.safetensors"])
def test_checkpoint_replaces_the_weights(checkpoint):
    save_model(build_vit())
    network = build_vit(classes="abcde")
    network.save_pretrained("tuned")
    torch.save({f"module.{k}": v for k, v in network.state_dict().items()}, "tuned.pt")
    model = load_classifier("vit", checkpoint=checkpoint)
    images = torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(model(images), network(2 * images - 1).logits, atol=1e-4, rtol=0)
    assert model.classes is None


def test_missing_tensors_are_rejected():
    save_model(build_vit("ViTModel"))
    with expect_config_error("name", "classifier.bias.*random"):
        load_classifier("vit")
    torch.save(helpers.build_cnn().state_dict(), "other.pt")
    with expect_config_error("checkpoint", "random"):
        load_classifier("vit", checkpoint="other.pt")


class MarkerWriter:
    def __reduce__(self):
        return exec, ("open('marker', 'w').close()",)


def test_no_code_from_the_directory_runs():
    save_model(build_vit())
    Path("vit/model.safetensors").unlink()
    torch.save({"weight": MarkerWriter()}, "vit/pytorch_model.bin")
    with expect_config_error("name", "cannot load"):
        load_classifier("vit")
    Path("vit/custom.py").write_text("open('marker', 'w').close()")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    Path("vit/config.json").write_text(json.dumps(config))
    with expect_config_error("name", "custom code"):
        load_classifier("vit")
    assert not Path("marker").exists()


def test_timm_directory_is_loaded_by_timm():
    network = timm.create_model("test_resnet", num_classes=3).eval()
    timm.models.save_for_hf(network, "models/tiny", safe_serialization=True)
    model = load_classifier("models/tiny", mean=[0.0], std=[1.0])
    images = torch.rand(2, 3, *model.preprocessing.size)
    torch.testing.assert_close(model(images), network(images))
    assert "timm" in model.notes[0]


def test_directory_names_map_to_the_model_classes(advbench):
    network = build_vit()
    processor = save_model(network)
    for index, pixels in enumerate(helpers.make_random_images(6)):
        prediction = network(**processor(pixels, return_tensors="pt")).logits.argmax()
        directory = Path("images", CLASSES[prediction])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / f"{index}.png")
    arguments = ["model.name=vit", "data.path=images", "logger=none", "hydra.run.dir=run"]
    code, _, errors = advbench("experiment=attack", "attack.eps=64/255", *arguments)
    assert code == 0, errors
    metrics = helpers.read_metrics("run")
    assert metrics["clean_accuracy"] == 1 > metrics["robust_accuracy"]
