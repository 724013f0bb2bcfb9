"""Each form of a model gives the result of the equivalent plain module."""

import copy
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from advbench.adversarial import evaluate
from advbench.adversarial.attacks.pgd import PGD
from advbench.adversarial.attacks.square import Square
from advbench.adversarial.attacks.worst_case import WorstCase
from advbench.adversarial.evaluation.validation import resolve_differentiability
from advbench.adversarial.models.victim import Victim
from advbench.errors import ConfigError, InputError
from advbench.models.classifier import Classifier, resolve_channels
from advbench.models.ensemble import build_ensemble, has_shared_member
from advbench.models.loading import load_classifier
from advbench.runs.provenance import hash_weights

IMAGES = torch.randint(256, (7, 3, 8, 8), generator=torch.Generator().manual_seed(0)) / 255
InceptionOutputs = namedtuple("InceptionOutputs", ["logits", "aux_logits"])


def build_network(class_count=5, seed=0):
    torch.manual_seed(seed)
    features = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()]
    return nn.Sequential(*features, nn.Linear(144, class_count)).eval()


class Head(nn.Module):
    def __init__(self, network, transform):
        super().__init__()
        self.network = network
        self.transform = transform

    def forward(self, images):
        return self.transform(self.network(images))


def assert_equivalent(model, reference):
    expected_logits = Victim(reference).compute_logits(IMAGES)
    labels = expected_logits.argmax(1)
    attack = PGD(eps=4 / 255, steps=3)
    expected_images = attack(Victim(reference, precision="float32"), IMAGES, labels)
    assert not torch.equal(expected_images, IMAGES)
    for form in (model, Classifier(model)):
        victim = Victim(form, precision="float32")
        torch.testing.assert_close(victim.compute_logits(IMAGES[:1]), expected_logits[:1])
        torch.testing.assert_close(victim.compute_logits(IMAGES), expected_logits)
        assert (attack(victim, IMAGES, labels) != expected_images).float().mean() < 0.005


OUTPUT_FORMS = {
    "dict": lambda z: {"features": z[:, :3], "logits": z},
    "dict_with_loss": lambda z: {"loss": z.sum(), "out": z, "label": z.argmax(1)},
    "dict_with_softmax": lambda z: {"out": z.softmax(1)},
    "dict_with_sigmoid": lambda z: {"out": z.sigmoid()},
    "tuple": lambda z: (z.new_zeros(len(z), 2, 4, 4), z),
    "logits_and_softmax": lambda z: [z.softmax(1), z],
    "inception": lambda z: InceptionOutputs(z, -z),
    "object": lambda z: SimpleNamespace(logits=z, hidden=-z),
    "pooled": lambda z: z[:, :, None, None],
    "squeezed": lambda z: z.squeeze(),
    "squeezed_softmax": lambda z: z.squeeze().softmax(-1),
}


@pytest.mark.parametrize("form", OUTPUT_FORMS)
def test_output_forms(form):
    assert_equivalent(Head(build_network(), OUTPUT_FORMS[form]), build_network())


SINGLE_SCORE_FORMS = {
    "column": lambda z: z,
    "vector": lambda z: z.squeeze(),
    "sigmoid": lambda z: {"out": z.sigmoid()[:, 0]},
    "untraced_probability": lambda z: 1 / (1 + (-z).exp()),
}


def prepend_zero(logits):
    return torch.cat([torch.zeros_like(logits), logits], 1)


@pytest.mark.parametrize("form", SINGLE_SCORE_FORMS)
def test_single_score(form):
    network = build_network(1)
    assert_equivalent(Head(network, SINGLE_SCORE_FORMS[form]), Head(network, prepend_zero))


def test_saturated_single_probability():
    network = Head(build_network(1), lambda z: 40 + z)
    assert_equivalent(Head(network, torch.sigmoid), Head(network, prepend_zero))


def test_single_logit_in_unit_interval_is_not_a_probability():
    network = build_network(1)
    network[-1].weight.data *= 0.01
    network[-1].bias.data.fill_(0.2)
    assert Victim(network).compute_logits(IMAGES).argmax(1).tolist() == [1] * len(IMAGES)


def test_ambiguous_output_lists_candidates():
    model = Head(build_network(), lambda z: {"a": z[:, :3], "b": z})
    with pytest.raises(InputError, match=r"output\['a'\].*output\['b'\].*model\.classes"):
        Victim(model).compute_logits(IMAGES)
    assert torch.equal(Classifier(model, classes=list("abcde"))(IMAGES), build_network()(IMAGES))


def test_class_indices_are_rejected():
    with pytest.raises(InputError, match="int64"):
        Victim(Head(build_network(), lambda z: z.argmax(1))).compute_logits(IMAGES)


@pytest.mark.parametrize("batch", [None, {}, {"min": 3, "max": 4}])
@pytest.mark.parametrize("class_count", [1, 5])
def test_exported_program(batch, class_count):
    network = build_network(class_count)
    model = Head(network, lambda z: {"out": z.sigmoid()}).eval()
    shapes = None if batch is None else ({0: torch.export.Dim("batch", **batch)},)
    program = torch.export.export(model, (IMAGES[:3],), dynamic_shapes=shapes)
    reference = network if class_count > 1 else Head(network, prepend_zero)
    assert_equivalent(program, reference)
    assert load_classifier(module=program.module()).preprocessing.size == (8, 8)


def test_program_exported_in_training_mode_is_rejected():
    with pytest.raises(InputError, match="training mode"):
        Victim(torch.export.export(build_network().train(), (IMAGES,)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    network = build_network().to(dtype)
    reference = copy.deepcopy(network).float()
    casting_model = nn.Sequential(Head(nn.Identity(), lambda x: x.to(dtype)), network).eval()
    program = torch.export.export(network, (IMAGES.to(dtype),))
    for model in (network, casting_model, program, lambda x: network(x.to(dtype))):
        assert_equivalent(model, reference)
    assert {parameter.dtype for parameter in network.parameters()} == {dtype}


def test_callables_use_eval_mode_and_restore_it():
    network = build_network().train()
    weights_hash = hash_weights(network)
    for function in (lambda x: network(x), network.forward, partial(nn.Module.__call__, network)):
        assert_equivalent(function, build_network())
    assert all(module.training for module in network.modules())
    assert hash_weights(network) == weights_hash


def test_function_shares_a_member_with_its_module():
    network = build_network()
    model = Classifier(lambda x: network(x))
    assert has_shared_member(model, Classifier(network))
    assert not has_shared_member(model, Classifier(build_network(seed=1)))
    assert has_shared_member(Classifier(torch.flatten), Classifier(torch.flatten))


def test_numpy_function_needs_a_score_based_attack():
    network = build_network()

    def predict(images):
        return network(torch.from_numpy(images.numpy())).detach().numpy()

    labels = network(IMAGES).argmax(1)
    attack = Square(eps=8 / 255, steps=20)
    assert torch.equal(attack(predict, IMAGES, labels), attack(network, IMAGES, labels))
    with pytest.raises(ConfigError, match="attack=square", check=lambda e: e.key == "attack"):
        PGD()(predict, IMAGES, labels)


def test_only_a_function_with_a_disconnected_output_is_not_differentiable():
    network = build_network()

    def is_differentiable(model):
        pixels = np.zeros((8, 8, 3), np.uint8)
        return resolve_differentiability(Classifier(model), pixels).is_differentiable

    assert not is_differentiable(lambda x: network(x).detach().numpy())
    assert not is_differentiable(lambda x: network(x.detach()))
    assert is_differentiable(lambda x: network(x))
    assert is_differentiable(lambda x: network(x.round()))
    assert is_differentiable(Head(network, torch.detach))


def test_direct_attack_names_a_wrong_channel_count():
    grayscale_model = nn.Sequential(Head(nn.Identity(), lambda x: x.view(-1, 64)), nn.Linear(64, 3))
    labels = torch.zeros(len(IMAGES), dtype=torch.int64)
    with pytest.raises(InputError, match=r"3-channel.*\(7, 1, 8, 8\)"):
        PGD()(grayscale_model, IMAGES, labels)
    with pytest.raises(InputError, match=r"1-channel.*\(7, 3, 8, 8\)"):
        PGD()(build_network(), IMAGES[:, :1], labels)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        PGD()(build_network(), IMAGES[:, :, :6], labels)


@pytest.mark.parametrize(("input_count", "kind"), [(64, "grayscale images"), (192, "images")])
def test_preprocessing_note_of_an_in_memory_module(input_count, kind):
    network = nn.Sequential(nn.Flatten(), nn.Linear(input_count, 3))
    result = evaluate(network, IMAGES, labels=torch.arange(7) % 3, attack=PGD(steps=2))
    (note,) = (note for note in result.notes if note.startswith("Preprocessing"))
    assert f"got {kind} of 8×8" in note
    assert "No checkpoint" not in note


def test_hash_distinguishes_callables():
    def hash_closure(weights, scale=1.0):
        return hash_weights(Classifier(lambda x: scale * weights(x)))

    assert hash_closure(build_network()) == hash_closure(build_network())
    assert hash_closure(build_network()) != hash_closure(build_network(seed=1))
    assert hash_closure(build_network()) != hash_closure(build_network(), -1.0)
    assert hash_closure(np.ones(3)) != hash_closure(np.zeros(3))
    opaque = iter([1])
    assert hash_closure([np.ones(3), opaque]) != hash_closure([np.ones(3), opaque])


@pytest.mark.parametrize(("input_count", "expected"), [(36, 1), (108, 3)])
def test_channels_of_fully_connected_model(input_count, expected):
    network = nn.Sequential(nn.Flatten(), nn.Linear(input_count, 2))
    pixels = np.zeros((6, 6, 3), np.uint8)
    model = load_classifier(module=network)
    assert resolve_channels(model, pixels).preprocessing.channels == expected
    assert model.preprocessing.channels == 3
    explicit_model = load_classifier(module=network, channels=3)
    assert resolve_channels(explicit_model, pixels).preprocessing.channels == 3


def test_gradient_network_gives_only_gradients():
    network = Head(build_network(), torch.detach)
    model = Classifier(network, gradient_network=build_network(), mean=[0.5], std=[0.2])
    reference = Classifier(build_network(), mean=[0.5], std=[0.2])
    labels = reference(IMAGES).argmax(1)
    attack = PGD(steps=3)
    for form in (model, build_ensemble([model, model])):
        assert torch.equal(attack(form, IMAGES, labels), attack(reference, IMAGES, labels))
    other = Classifier(build_network(seed=1), gradient_network=build_network())
    logits = Victim(other).compute_logits(IMAGES)
    torch.testing.assert_close(logits, build_network(seed=1)(IMAGES))


@pytest.mark.parametrize("attack", [WorstCase(queries=20, points=2), Square(steps=20)])
def test_numpy_function_has_the_score_based_caveat(attack):
    network = build_network()
    result = evaluate(lambda x: network(x).detach().numpy(), IMAGES, attack=attack)
    assert "score_based_only" in result.metrics["robust_accuracy"].caveats
    assert not any("WorstCase" in note for note in result.notes)
    result = evaluate(lambda x: network(x), IMAGES, attack=attack)
    assert "score_based_only" not in result.metrics["robust_accuracy"].caveats
