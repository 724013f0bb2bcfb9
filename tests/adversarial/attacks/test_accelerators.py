"""The attack loops on an accelerator: host transfers, fixed shapes and running out of memory."""

import copy
import statistics

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from advbench.adversarial import (
    APGD,
    MDIFGSM,
    PGD,
    GradientAttack,
    Square,
    StrongTransfer,
    Victim,
    WorstCase,
)
from advbench.adversarial.attacks.pgd import AnnealedPGD
from advbench.adversarial.models import victim as victim_module
from advbench.runtime.seeding import create_sample_rngs
from tests import helpers
from tests.simulated_device import DEVICE_TYPE, count_transfers, run_in_simulator

MODEL = helpers.build_cnn()
# Each attack's class, its options, and its number of host reads per step.
LOOPS = {
    "pgd": (PGD, {}, 1),
    "pgd_l2": (PGD, {"norm": "l2", "eps": 0.02}, 1),
    "apgd": (APGD, {}, 1),
    "annealed_pgd": (AnnealedPGD, {}, 1),
    "square": (Square, {}, 1),
    "mdifgsm": (MDIFGSM, {}, 0),
    "strong_transfer": (StrongTransfer, {}, 0),
}
HEADS = {
    "logits": lambda logits: logits,
    "softmax": lambda logits: logits.softmax(1),
    "temperature": lambda logits: logits / torch.full_like(logits[0, 0], 3),
    "single_sigmoid": lambda logits: (logits[:, 1:2] - logits[:, :1]).sigmoid(),
    "untraceable_softmax": lambda logits: logits.softmax(1) @ torch.eye(5, device=logits.device),
}


def build_robust_model(head="logits"):
    """It predicts class 0 by a margin that no attack closes, so every sample takes every step."""
    model = copy.deepcopy(MODEL)
    model[-1].bias.data[0] += 8
    return helpers.ModelWrapper(model, after=HEADS[head])


def count_attack_transfers(name, head, steps):
    attack_class, options, _ = LOOPS[name]
    attack = attack_class(steps=steps, **{"eps": 1 / 255} | options)
    images = helpers.to_float_images(helpers.make_random_images(4)).to(DEVICE_TYPE)
    labels = torch.zeros(4, dtype=torch.long, device=DEVICE_TYPE)
    victim = Victim(build_robust_model(head).to(DEVICE_TYPE), precision="float32")
    with count_transfers() as counts:
        outcome = attack.run(victim, images, labels)
    assert outcome.steps.tolist() == [steps] * 4
    return counts


@pytest.mark.parametrize(
    ("name", "head"),
    [*((name, "logits") for name in LOOPS), *(("pgd", head) for head in HEADS if head != "logits")],
)
def test_a_step_uploads_nothing_and_reads_only_for_early_exit(name, head):
    short, long = (run_in_simulator(count_attack_transfers, name, head, steps) for steps in (4, 9))
    assert long.uploads == short.uploads
    assert long.reads - short.reads == 5 * LOOPS[name][2]


class DataDependenceCounter(TorchDispatchMode):
    """Counts the operations whose result or shape needs the values of a tensor."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_dependent = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
            *func.tags
        }
        if func is torch.ops.aten.index.Tensor:
            is_dependent = any(index is not None and index.dtype == torch.bool for index in args[1])
        self.count += bool(is_dependent) or func is torch.ops.aten.lift_fresh.default
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", LOOPS)
def test_no_shape_in_a_cpu_step_depends_on_the_data(name):
    attack_class, options, _ = LOOPS[name]
    images = helpers.to_float_images(helpers.make_random_images(4))
    counts = []
    for steps in (4, 9):
        attack = attack_class(steps=steps, **{"eps": 1 / 255} | options)
        with DataDependenceCounter() as counter:
            attack.run(build_robust_model(), images, torch.zeros(4, dtype=torch.long))
        counts.append(counter.count)
    assert counts[0] == counts[1] > 0


def run_on_device(attack, images, labels):
    victim = Victim(copy.deepcopy(MODEL).to(DEVICE_TYPE), precision="float32")
    return attack.run(victim, images, labels)


@pytest.mark.parametrize(
    "attack",
    [PGD(eps=3 / 255), PGD(norm="l2", eps=0.2), MDIFGSM(), Square(steps=30)],
    ids=["pgd", "pgd_l2", "mdifgsm", "square"],
)
def test_the_device_takes_the_steps_of_the_cpu(attack):
    images, labels = helpers.make_labeled_batch(MODEL, 12)
    expected = attack.run(Victim(MODEL, precision="float32"), images, labels)
    actual = run_in_simulator(run_on_device, attack, images, labels)
    assert (actual.images == expected.images).float().mean() > 0.99
    assert torch.equal(actual.fooled, expected.fooled)
    assert torch.equal(actual.steps, expected.steps)


def test_a_user_transform_keeps_each_images_numpy_generator_after_early_exits():
    images, labels = helpers.make_labeled_batch(MODEL, 16)
    rngs = create_sample_rngs(images, 5, "attack")
    expected_draws = [rng.random(10) for rng in rngs]
    batch_sizes = set()

    def check_generators(batch, batch_rngs):
        batch_sizes.add(len(batch))
        for image, rng in zip(batch, batch_rngs, strict=True):
            index = (images - image).flatten(1).abs().amax(1).argmin()
            assert rng.random() in expected_draws[index]
        return batch

    attack = GradientAttack(eps=4 / 255, transform=check_generators, early_exit=True, seed=5)
    attack(Victim(MODEL, precision="float32"), images, labels)
    assert len(batch_sizes) > 2


@pytest.mark.parametrize("attack_class", [PGD, Square])
def test_an_early_exit_that_rounding_undoes_is_attacked_further(attack_class):
    """The model is wrong off the 8-bit grid, and on it only once a pixel has risen by 3 levels."""

    def compute_logits(images):
        levels = 255 * images.flatten(1)
        is_off_grid = (levels - levels.round()).abs().amax(1) > 0.01
        margins = (levels - 128).amax(1) - 2.5 + 10 * is_off_grid
        return torch.stack([torch.ones_like(margins), 1 + margins], 1)

    attack = attack_class(norm="l2", eps=4.5 / 255, steps=200)
    images = torch.full((3, 1, 2, 2), 128 / 255)
    outcome = attack.run(compute_logits, images, torch.zeros(3, dtype=torch.long))
    assert outcome.fooled.all()
    assert (outcome.steps < 200).all()


def limit_batch_size(max_batch_size):
    def check_batch_size(images):
        if len(images) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return images

    return helpers.ModelWrapper(MODEL, before=check_batch_size)


@pytest.mark.parametrize(
    "attack",
    [MDIFGSM(), PGD(eps=2 / 255), WorstCase(eps=2 / 255, steps=4, queries=20, rivals=1, points=2)],
    ids=lambda attack: type(attack).__name__,
)
def test_running_out_of_memory_reduces_the_batch_and_keeps_the_outcome(attack):
    images, labels = helpers.make_labeled_batch(MODEL, 11)
    expected = attack.run(Victim(MODEL, precision="float32"), images, labels)
    actual = attack.run(Victim(limit_batch_size(3), precision="float32"), images, labels)
    assert (actual.images == expected.images).float().mean() > 0.99
    assert torch.equal(actual.fooled, expected.fooled)
    assert torch.equal(actual.steps, expected.steps)


def test_the_ensemble_keeps_the_largest_batch_that_fits():
    batch_sizes = []
    model = helpers.ModelWrapper(
        limit_batch_size(16), before=lambda x: batch_sizes.append(len(x)) or x
    )
    images, labels = helpers.make_labeled_batch(MODEL, 24)
    WorstCase(eps=1 / 255, steps=4, queries=20, rivals=1, points=1).run(model, images, labels)
    assert statistics.median(batch_sizes) > 7


def test_running_out_of_memory_on_one_image_is_raised():
    with pytest.raises(torch.OutOfMemoryError):
        PGD().run(limit_batch_size(0), *helpers.make_labeled_batch(MODEL, 4))


def test_the_chunk_size_follows_the_memory_of_the_device(monkeypatch):
    victim = Victim(copy.deepcopy(MODEL).to("meta"))
    chunk_sizes = []
    for gigabytes in (8, 80):
        monkeypatch.setattr(victim_module, "get_memory_size", lambda _, n=gigabytes: n * 2**30)
        chunk_sizes.append(victim.get_chunk_size(torch.empty(1, 3, 224, 224)))
    assert chunk_sizes[1] >= 200
    assert chunk_sizes[1] == pytest.approx(10 * chunk_sizes[0], abs=10)
