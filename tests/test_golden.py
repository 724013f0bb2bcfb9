"""Seeded results of every suite, which a change of structure must leave as they are.

`golden_metrics.json` holds the expected `metrics.json` of each case. Update an entry only together
with a change that is meant to alter that result.
"""

import json
from pathlib import Path

import pytest

from tests import helpers

STORED_DIRECTORY = Path(__file__).parent / "stored"
EXPECTED_METRICS = json.loads(Path(__file__).with_name("golden_metrics.json").read_bytes())
MODEL = "model._target_=tests.helpers.build_cnn data.path=images"
CODEC = f"checkpoint={helpers.CODEC_PATH} key_file={helpers.KEY_PATH}"
TREE = f"checkpoint={STORED_DIRECTORY}/antispoof-format-3/model.ckpt"
TRIGGER_DIRECTORY = STORED_DIRECTORY / "trigger-format-1"
SHORT_ENSEMBLE = "attack.steps=10 attack.queries=10 attack.points=2"
CASES = {
    "attack": f"{MODEL} attack=mdifgsm attack.eps=2/255",
    "robustness": f"{MODEL} attack.eps=2/255 {SHORT_ENSEMBLE}",
    "watermark_embed": f"{CODEC} data.path=images distortions=[jpeg:50,noise:0.1]",
    "trigger_verify": f"trigger_file={TRIGGER_DIRECTORY}/trigger.json samples=4 prompts.count=4 "
    f"model.name={TRIGGER_DIRECTORY}/pipeline sampler.steps=5",
    "antispoof_robustness": f"{TREE} data.limit=8 {SHORT_ENSEMBLE}",
    "cpa_aes": "data.simulator.traces=60",
    "cpa_weights": "layers=[3,2] data.simulator.traces=1000 curve=false",
    "leakage": "layers=[3,2] data.simulator.traces=400",
}


@pytest.mark.parametrize("experiment", CASES)
def test_metrics_match_the_golden_result(advbench, experiment):
    helpers.save_images(Path("images"), [f"{index}.png" for index in range(16)], 64)
    options = ("device=cpu", "precision=float32", "logger=none", "hydra.run.dir=run")
    assert advbench(f"experiment={experiment}", *CASES[experiment].split(), *options)[0] == 0
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    expected_metrics = EXPECTED_METRICS[experiment]
    assert [*metrics] == [*expected_metrics]
    for name, expected in expected_metrics.items():
        # The tolerance allows for another CPU's rounding.
        approximate = {
            key: pytest.approx(expected[key], rel=0.01, abs=1e-4)
            for key in expected.keys() & {"value", "ci95"}
        }
        assert metrics[name] == expected | approximate, name
