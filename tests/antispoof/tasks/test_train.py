from pathlib import Path

import numpy as np
import pytest

from advbench.antispoof import DeepTree
from advbench.antispoof.tasks import zero_shot
from advbench.runs.provenance import hash_weights
from tests.antispoof.datasets import read_json
from tests.helpers import read_metrics, read_table

SMALL_MODEL_OVERRIDES = (
    *("model.size=32", "model.width=8", "data.limit=90"),
    *("logger=none", "hydra.run.dir=run"),
)
THREE_STEP_OVERRIDES = (*SMALL_MODEL_OVERRIDES, "trainer.max_epochs=1", "trainer.steps_per_epoch=3")


def assert_outcomes_match_predictions(id_columns):
    rows = read_table("run/predictions.csv")
    outcomes = read_json("run/result.json")["outcomes"]
    assert outcomes["sample_ids"] == ["\n".join(row[c] for c in id_columns) for row in rows]
    assert outcomes["subjects"] == [row["subject"] for row in rows]
    metrics = read_metrics("run")
    for kind in {row["kind"] for row in rows}:
        name = "bpcer" if kind == "live" else f"apcer/{kind}"
        values = outcomes["values"][name]
        assert values == "".join(
            str(int((row["prediction"] == "live") != (kind == "live")))
            if row["kind"] == kind
            else "-"
            for row in rows
        )
        assert values.count("1") / (len(rows) - values.count("-")) == pytest.approx(metrics[name])
    for name in ("acer", "apcer"):
        assert name not in outcomes["values"]
        assert sum(outcomes["subject_terms"][name].values()) == pytest.approx(metrics[name])


def test_training_separates_the_classes_and_saves_the_threshold(advbench):
    overrides = ("model.depth=2", "trainer.max_epochs=3", "protocol.simulate=[print,replay]")
    assert advbench("experiment=antispoof_train", *SMALL_MODEL_OVERRIDES, *overrides)[0] == 0
    metrics = read_metrics("run")
    assert metrics["auc"] > 0.8
    assert float(DeepTree.load("run/model.ckpt").threshold) == metrics["threshold"]
    live_rows = [row for row in read_table("run/predictions.csv") if row["kind"] == "live"]
    is_rejected = [row["prediction"] == "spoof" for row in live_rows]
    assert np.mean(is_rejected) == pytest.approx(metrics["bpcer"])
    assert "simulated spoofs" in Path("run/report.html").read_text()


def test_result_declares_its_model_and_outcomes(advbench):
    overrides = ("protocol.simulate=[print,mask]", *THREE_STEP_OVERRIDES)
    assert advbench("experiment=antispoof_train", *overrides)[0] == 0
    (model,) = read_json("run/result.json")["models"]
    assert model["sha256"] == hash_weights(DeepTree.load("run/model.ckpt"))
    assert_outcomes_match_predictions(["file", "kind"])


def test_zero_shot_excludes_the_held_out_type_from_training(advbench, monkeypatch):
    training_types = []
    fit_deep_tree = zero_shot.fit_deep_tree

    def record_types_and_fit(*arguments):
        training_types.append(arguments[-1].spoof_types)
        fit_deep_tree(*arguments)

    monkeypatch.setattr(zero_shot, "fit_deep_tree", record_types_and_fit)
    overrides = ("protocol.simulate=[print,mask]", *THREE_STEP_OVERRIDES)
    assert advbench("experiment=antispoof_zero_shot", *overrides)[0] == 0
    assert training_types == [["simulated_print"], ["simulated_mask"]]
    first, second, mean, _ = read_table("run/zero_shot.csv")
    assert (first["left_out"], second["left_out"]) == ("simulated_mask", "simulated_print")
    assert float(mean["acer"]) == pytest.approx((float(first["acer"]) + float(second["acer"])) / 2)
    assert_outcomes_match_predictions(["left_out", "file", "kind"])


@pytest.mark.parametrize(
    "model", ["dtn_live", "dtn_all", "dtn_random", "dtn_one_leaf", "dtn_article", "plain_cnn"]
)
@pytest.mark.slow
def test_ablation_trains_and_uses_its_leaves(advbench, model):
    overrides = (f"model={model}", "protocol.simulate=[print]", *THREE_STEP_OVERRIDES)
    assert advbench("experiment=antispoof_train", *overrides)[0] == 0
    leaves = {row["leaf"] for row in read_table("run/predictions.csv")}
    assert (leaves == {"0"}) == (model in ("dtn_one_leaf", "plain_cnn"))


def test_paper_preset_accepts_a_type_in_any_case(advbench):
    assert advbench("experiment=paper/deep_tree", "types=[Print]", *THREE_STEP_OVERRIDES)[0] == 0
    assert "acer/simulated_print" in read_metrics("run")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("antispoof_train model.size=100", ("error: model.size:", "16")),
        ("antispoof_train bpcer=1", ("error: bpcer:",)),
        ("antispoof_train data.limit=2", ("development", "protocol.fold")),
        ("antispoof_train protocol.simulate=[prnt]", ("error: protocol.simulate:", "print?")),
        (
            "antispoof_zero_shot protocol.simulate=[print] data.limit=20",
            ("error: data.path:", "print"),
        ),
    ],
)
def test_invalid_config_is_rejected(advbench, overrides, expected):
    code, _, errors = advbench(*f"experiment={overrides}".split(), "logger=none")
    assert code == 1
    assert all(text in errors for text in expected), errors
