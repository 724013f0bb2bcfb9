"""The example of a user's class, and the commands of docs/watermark-bench.md."""

import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage import data

from advbench.watermark import PhotoWatermark
from tests.helpers import CODEC_PATH, read_metrics
from tests.test_docs import DOCS, read_code_blocks, read_commands

PAGE = "watermark-bench.md"
EXAMPLES = DOCS.parent / "examples"


@pytest.fixture
def watermark_class():
    pytest.importorskip("imwatermark")
    return runpy.run_path(EXAMPLES / "invisible_watermark/invisible.py")["InvisibleWatermark"]


@pytest.fixture
def photo():
    return np.ascontiguousarray(data.chelsea()[:256, 100:356])


@pytest.fixture
def photo_directory(photo):
    Path("photos").mkdir()
    Image.fromarray(photo).save("photos/a.png")
    Image.fromarray(data.coffee()[:256, :256]).save("photos/b.png")
    Path("examples").symlink_to(EXAMPLES)


def read_arguments(pattern):
    return [shlex.split(line)[1:] for line in read_commands(PAGE) if pattern in line]


@pytest.mark.parametrize(
    "method", ["dwtDct", "dwtDctSvd", pytest.param("rivaGan", marks=pytest.mark.slow)]
)
def test_example_detects_the_embedded_payload(watermark_class, photo, method):
    watermark = watermark_class(method, payloads=[5])
    watermarked = watermark.embed(photo, 2**32 - 1)
    assert watermark.detect(watermarked).payload == 2**32 - 1
    assert watermark.detect(photo).prediction == "not detected"
    assert watermark.detect(photo[:40, :90]).prediction == "not detected"
    stronger = watermark_class(method, strength=2).embed(photo, 2**32 - 1)
    assert np.std(stronger - photo.astype(float)) > 1.3 * np.std(watermarked - photo.astype(float))


def test_example_p_value_counts_every_known_payload(watermark_class, photo):
    watermark = watermark_class("dwtDctSvd", payloads=[1, 2])
    assert watermark.detect(watermark.embed(photo, 3)).p_value == pytest.approx(3 * 2**-64, abs=0)


@pytest.mark.slow
def test_documented_tradeoff_plot(advbench, watermark_class, photo_directory):
    *sweeps, table = read_arguments("tradeoff")
    for sweep in sweeps:
        shortened = [text.replace(",46,49", "").replace("0.5,1,2,3", "1,2") for text in sweep]
        assert advbench(*shortened, "logger=none", "data.limit=1")[0] == 0
    assert advbench(*table)[0] == 0
    psnr = pd.read_csv("tradeoff/plot/x_table.csv", index_col=0).filter(like=" mean")
    assert psnr.count(axis=1).to_dict() == {"advbench": 2, "dwtDct": 2, "dwtDctSvd": 2}
    assert psnr.loc["advbench"].dropna().tolist() == pytest.approx([40.3, 43.3], abs=0.3)
    assert Path("tradeoff/plot/figure.pdf").exists()


@pytest.mark.slow
def test_documented_attacks_and_python_examples(advbench, photo_directory):
    box_example, class_example = read_code_blocks(PAGE, "python")
    exec(box_example, {})
    Path("mine.py").write_text(class_example)
    Path("tiled.ckpt").symlink_to(CODEC_PATH)
    PhotoWatermark.create("key.json")
    for index, arguments in enumerate(read_arguments("watermark_robustness")):
        overrides = ("attacks=[averaging,copying]", "residual_counts=[2]", "logger=none")
        assert advbench(*arguments, *overrides, f"hydra.run.dir={index}")[0] == 0
        assert read_metrics(str(index))["detection_rate"] == 1


@pytest.mark.slow
def test_documented_distortions(advbench, watermark_class, photo_directory):
    for index, arguments in enumerate(read_arguments("watermark_distortions")):
        overrides = ("distortions=[grayscale]", "data.limit=1", "logger=none")
        assert advbench(*arguments, *overrides, f"hydra.run.dir={index}")[0] == 0
    assert read_metrics("0")["payload_accuracy/grayscale"] == 1
    # The library's watermark is in the U channel alone.
    assert read_metrics("1")["payload_accuracy"] == 1
    assert read_metrics("1")["payload_accuracy/grayscale"] == 0
