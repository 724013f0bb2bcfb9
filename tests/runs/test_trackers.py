import csv
import json
import os
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from advbench.report.wandb_process import WandbProcess
from tests.helpers import FAST_ATTACK_OVERRIDES

BLOCK, HEADER = 32768, 7


def read_records(path):
    """W&B's offline file is a LevelDB log of protobuf records, after a seven-byte header."""
    data, position, pending = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (remaining_bytes := BLOCK - position % BLOCK) < HEADER:
            position += remaining_bytes
            continue
        _, length, record_type = struct.unpack_from("<IHB", data, position)
        position += HEADER + length
        pending += data[position - length : position]
        if record_type in (1, 4):  # A complete record, or the last part of one.
            yield Record.FromString(pending)
            pending = b""


def parse_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.parametrize("has_child_process", [True, False])
def test_each_job_reaches_the_real_wandb_client_offline(
    advbench, photos, monkeypatch, has_child_process
):
    monkeypatch.delenv("WANDB_ERROR_REPORTING", raising=False)
    if not has_child_process:
        monkeypatch.setattr(WandbProcess, "is_available", lambda _process: False)
    sweep = ("-m", "attack.eps=1/255,9/255", "hydra.sweep.dir=sweep", "data.batch_size=2")
    assert advbench(*FAST_ATTACK_OVERRIDES, "logger=wandb", *sweep)[0] == 0
    # `WandbClient` sets it, in the process that calls W&B.
    assert os.environ.get("WANDB_ERROR_REPORTING") == (None if has_child_process else "false")
    for job, eps_numerator in (("0", 1), ("1", 9)):
        (file,) = Path("sweep", job).glob("wandb/offline-run-*/*.wandb")
        records = list(read_records(file))
        config = next(parse_items(r.run.config.update) for r in records if r.HasField("run"))
        *history, last = (parse_items(r.history.item) for r in records if r.HasField("history"))
        robust = json.loads(Path("sweep", job, "metrics.json").read_text())["robust_accuracy"]

        run_record = next(r.run for r in records if r.HasField("run"))
        assert (run_record.display_name, run_record.run_group) == (
            f"sweep/{job}",
            f"{Path.cwd().name}/sweep",
        )
        assert config["attack"]["eps"] == eps_numerator / 255
        assert [row["images"] for row in history if "images" in row] == [2, 4]
        assert last["robust_accuracy"] == robust["value"]
        assert last["robust_accuracy_ci95_high"] == robust["ci95"][1]
        assert len(list(file.parent.glob("files/media/images/*.png"))) >= 8
        (table,) = file.parent.glob("files/media/table/samples*")
        assert len(json.loads(table.read_text())["data"]) == 4
        staged = [c.local_path for r in records for c in r.artifact.manifest.contents]
        assert staged
        assert all(Path(path).is_relative_to(Path("sweep", job).absolute()) for path in staged)
        assert all(Path(path).exists() for path in staged)
        assert not any(r.HasField("stats") or r.HasField("output_raw") for r in records)


def test_invalid_project_name_is_a_one_line_error(advbench, photos):
    code, _, errors = advbench(*FAST_ATTACK_OVERRIDES, "logger=wandb", "logger.project=a/b")
    assert code == 1
    assert errors.startswith("error: logger: W&B did not start") and errors.count("\n") == 1


def test_lightning_loggers_come_from_the_same_group(advbench, photos):
    assert advbench(*FAST_ATTACK_OVERRIDES, "logger=csv", "hydra.run.dir=one")[0] == 0
    with next(Path("one/csv").rglob("metrics.csv")).open() as file:
        assert float(list(csv.DictReader(file))[-1]["clean_accuracy"]) == 1
    assert advbench(*FAST_ATTACK_OVERRIDES, "logger=tensorboard", "hydra.run.dir=two")[0] == 0
    assert b"robust_accuracy" in b"".join(p.read_bytes() for p in Path("two").rglob("events.*"))
    assert not list(Path().rglob("wandb"))
