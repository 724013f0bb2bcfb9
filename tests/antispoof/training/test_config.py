import pytest

from tests.antispoof.datasets import SHORT_TRAINING_OVERRIDES


@pytest.mark.parametrize(
    "overrides",
    [
        ("data.frames=4",),
        ("model.novelty_weight=0.5", "model=dtn_article"),
        ("model.routing=live", "model.depth=1"),
        ("recipe.route_weight=1", "model=dtn_random"),
        ("recipe.learn_compression=true", "model=dtn_random"),
        ("recipe.stray=0.1", "model=dtn_one_leaf"),
        ("recipe.route_every=3", "model=plain_cnn"),
    ],
    ids=" ".join,
)
def test_setting_without_effect_is_rejected(advbench, overrides):
    base_overrides = ("data.limit=12", "logger=none", *SHORT_TRAINING_OVERRIDES)
    code, _, errors = advbench("experiment=antispoof_train", *base_overrides, *overrides)
    assert code == 1
    key, _ = overrides[0].split("=")
    assert f"error: {key}:" in errors


def test_routing_ablation_of_the_paper_preset_is_accepted(advbench):
    overrides = ("model.routing=none", "types=[print]", "data.limit=12", "logger=none")
    assert advbench("experiment=paper/deep_tree", *overrides, *SHORT_TRAINING_OVERRIDES)[0] == 0
