"""Time every experiment on a small input and on a larger one, with its peak memory.

python scripts/benchmark_all.py --only 'attack|cpa' --scale 10 --output timings.md
"""

import argparse
import compileall
import json
import os
import re
import shutil
import subprocess
import sys
import time
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from benchmark_cases import CASES, PEERS, Case
from PIL import Image

SCRIPTS = Path(__file__).resolve().parent
PORTRAIT = ["astronaut.png"]
SCENES = ["chelsea.png", "coffee.png", "rocket.jpg"]
COLUMNS = (
    *("experiment", "unit", "small input", "its command, s"),
    *("large input", "command, s", "call, s", "peak memory, GB"),
)


@cache
def create_photos(root: Path, count: int, *, faces: bool) -> Path:
    """Seeded crops of sample photos, as 640 × 480 JPEGs."""
    directory = root / f"photos-{count}-{faces}"
    rng = np.random.default_rng(0)
    directory.mkdir()
    names = PORTRAIT if faces else SCENES
    originals = [Image.open(f"{files('skimage')}/data/{name}").convert("RGB") for name in names]
    for number in range(count):
        image = originals[number % len(originals)]
        left, top, right, bottom = rng.uniform(0, 0.1, 4) * (*image.size, *image.size)
        box = left, top, image.width - right, image.height - bottom
        image.resize((640, 480), box=box).save(directory / f"{number}.jpg")
    return directory


@cache
def create_unwatermarked_pipeline(root: Path) -> Path:
    """A random text-to-image model. Built here, its memory would count towards every child's."""
    code = "import sys, advbench.watermark.trigger.models.tiny as m"
    code += "; m.build_tiny_model().pipeline.save_pretrained(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, root / "unmarked"], check=True, capture_output=True)
    return root / "unmarked"


@cache
def create_runs(root: Path, count: int) -> Path:
    """Copies of the small `attack` run, each with its own seed."""
    measure_experiment(root, "attack", CASES["attack"].small_size)
    original = root / f"attack-{CASES['attack'].small_size}"
    directory = root / f"runs-{count}"
    ignore_large_files = shutil.ignore_patterns("wandb", "*.h5", "*.html")
    for number in range(count):
        copy = shutil.copytree(original, directory / str(number), ignore=ignore_large_files)
        config = copy / "config.yaml"
        config.write_text(config.read_text().replace("seed: 0", f"seed: {number}"))
    return directory


@cache
def create_labeled_faces(root: Path, count: int) -> Path:
    """The portraits of `create_photos`, labeled alternately as live and as spoof."""
    directory = root / f"labeled-faces-{count}"
    for index, path in enumerate(sorted(create_photos(root, count, faces=True).iterdir())):
        subject_directory = directory / ("live", "spoof/print")[index % 2] / str(index // 2)
        subject_directory.mkdir(parents=True)
        (subject_directory / path.name).hardlink_to(path)
    return directory


@cache
def measure_experiment(root: Path, name: str, size: int) -> tuple[float, float | None, float]:
    """Seconds for the command and for its Python call if it is a run, and the peak memory in GB."""
    case = CASES[name]
    directory = root / f"{name}-{size}"
    substitutions: dict[str, object] = {"n": size, "stored": SCRIPTS.parent / "tests" / "stored"}
    for kind in ("photos", "faces"):
        if f"{{{kind}}}" in case.settings:
            substitutions[kind] = create_photos(root, size, faces=kind == "faces")
    if "{labeled_faces}" in case.settings:
        substitutions["labeled_faces"] = create_labeled_faces(root, size)
    if "{unmarked}" in case.settings:
        substitutions["unmarked"] = create_unwatermarked_pipeline(root)
    if "{runs}" in case.settings:
        substitutions["runs"] = create_runs(root, size)
    if case.prerequisite:
        measure_experiment(root, case.prerequisite, CASES[case.prerequisite].small_size)
        substitutions["earlier"] = (
            root / f"{case.prerequisite}-{CASES[case.prerequisite].small_size}"
        )
    settings = [word.format(**substitutions) for word in case.settings.split()]
    command = [sys.executable, str(SCRIPTS.parent / "run.py"), f"experiment={name}", *settings]
    with (root / "log").open("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([*command, f"hydra.run.dir={directory}"], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise ChildProcessError(f"{name} at {size}: {(root / 'log').read_text()[-500:]}")
    provenance_path = directory / "provenance.json"
    call = json.loads(provenance_path.read_bytes())["seconds"] if provenance_path.exists() else None
    return seconds, call, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def format_row(root: Path, name: str, case: Case, scale: float) -> str:
    """The cells of `COLUMNS`. Without a large input, the last four repeat the small one."""
    large_size = max(case.small_size, round(case.large_size * scale))
    small_seconds, _, _ = measure_experiment(root, name, case.small_size)
    seconds, call_seconds, peak_memory = measure_experiment(root, name, large_size)
    cells = [f"`{name}`", case.unit, f"{case.small_size:,}", f"{small_seconds:.1f}"]
    cells += [f"{large_size:,}", f"{seconds:.1f}"]
    cells += ["" if call_seconds is None else f"{call_seconds:.1f}", f"{peak_memory:.1f}"]
    return f"| {' | '.join(cells)} |"


def write_line(line: str, output_path: Path | None) -> None:
    print(line, flush=True)
    if output_path:
        with output_path.open("a", encoding="utf-8") as file:
            print(line, file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the experiments' names")
    parser.add_argument("--scale", type=float, default=1, help="for large inputs; 0 skips them")
    parser.add_argument("--output", type=Path, help="a file that each row is appended to")
    parser.add_argument(
        "--peers", type=Path, help="also time the peers, on a directory with imagenet/ and cifar10/"
    )
    options = parser.parse_args()
    selected_names = [name for name in CASES if re.search(options.only, name)]
    # An installed package has its bytecode, but a checkout may not.
    compileall.compile_dir(SCRIPTS.parent / "advbench", quiet=1)
    write_line(f"| {' | '.join(COLUMNS)} |", options.output)
    write_line("| --- " * len(COLUMNS) + "|", options.output)
    failures = []
    with TemporaryDirectory() as directory:
        for name in selected_names:
            try:
                row = format_row(Path(directory), name, CASES[name], options.scale)
                write_line(row, options.output)
            except ChildProcessError as error:
                print(error, file=sys.stderr)
                failures.append(name)
    substitutions = {"data": options.peers, "stored": SCRIPTS.parent / "tests" / "stored"}
    for name in (name for name in selected_names if options.peers and name in PEERS):
        print(f"\n`{name}` beside its peers:", flush=True)
        script, *arguments = (word.format(**substitutions) for word in PEERS[name].split())
        subprocess.run([sys.executable, SCRIPTS / script, *arguments], check=True)
    if failures:
        raise SystemExit(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
