"""Time advbench against torchattacks, torchattack, foolbox and ART, on an idle CPU.

Each baseline runs a pilot on a few images at its fastest batch size. The fastest baseline and
advbench then run on all images. Each run has its own process, and the same code scores them all,
on 8-bit images. With --commands, only whole commands are timed, in alternation and at a fixed batch
size. Every command is timed until its process has exited.
"""

import argparse
import compileall
import json
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from run_attack_baseline import (
    ALPHA,
    ATTACK_BUDGETS,
    ATTACK_BUILDERS,
    BASELINES_WITH_DIVERSITY,
    MAX_REPEATED_SECONDS,
    Job,
)
from small_cnn import train_small_cnn

SCRIPT_DIRECTORY = Path(__file__).absolute().parent
BASELINES = [library for library in ATTACK_BUILDERS if library != "advbench"]
RESNET18 = "resnet18.a1_in1k"


@dataclass(frozen=True)
class Case:
    model: str
    target: str
    image_count: int
    pilot_image_count: int
    candidate_batch_sizes: tuple[int, ...]


@dataclass(frozen=True)
class Measurement:
    """`success_counts` has (successes, correct clean images) for the source, then the target."""

    job: Job
    attack_seconds: float
    total_seconds: float
    success_counts: list[tuple[int, int]]


CASES = {
    "resnet50": Case("resnet50.tv_in1k", RESNET18, 200, 16, (1, 4, 16)),
    "resnet18": Case(RESNET18, "resnet50.tv_in1k", 48, 16, (1, 4, 16)),
    "vit": Case("vit_base_patch16_224.augreg2_in21k_ft_in1k", RESNET18, 8, 4, (1, 4)),
    "cnn32": Case("source.pt", "target.pt", 1000, 256, (16, 64, 256)),
}


def run_subprocess(job: Job, directory: str) -> dict[str, Any]:
    """The values that run_attack_baseline.py prints, and its process's `total_seconds`."""
    argument = json.dumps(asdict(job))
    command = [sys.executable, str(SCRIPT_DIRECTORY / "run_attack_baseline.py"), argument]
    start_time = time.perf_counter()
    output = subprocess.check_output(command, text=True, cwd=directory)
    return json.loads(output.splitlines()[-1]) | {"total_seconds": time.perf_counter() - start_time}


def time_baseline_command(job: Job, directory: str) -> float:
    """The seconds of a script that loads, attacks once and scores."""
    return run_subprocess(replace(job, repeats_call=False), directory)["total_seconds"]


def time_advbench_command(job: Job, directory: str) -> float:
    """The seconds of the whole command, with its default W&B tracker, saved images and report."""
    eps, _ = ATTACK_BUDGETS[job.attack]
    overrides = [
        f"experiment={'transfer' if job.target else 'attack'}",
        f"attack={job.attack}",
        f"attack.eps={eps}",
        f"attack.alpha={ALPHA}",
        f"data.path={job.data}",
        f"data.limit={job.image_count}",
        f"precision={job.precision}",
        f"device={job.device}",
    ]
    target_entry = job.target
    if job.model.endswith(".pt"):
        module = "{_target_:small_cnn.build_small_cnn}"
        overrides += [f"model.module={module}", f"model.checkpoint={job.model}"]
        target_entry = f"{{module:{module},checkpoint:{job.target}}}"
    else:
        overrides.append(f"model.name={job.model}")
    if job.target:
        overrides.append(f"targets=[{target_entry}]")
    entry_point = str(SCRIPT_DIRECTORY.parent / "run.py")
    command = [sys.executable, entry_point, f"--config-dir={SCRIPT_DIRECTORY}", *overrides]
    start_time = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, cwd=directory)
    return time.perf_counter() - start_time


def print_row(case_name: str, measurement: Measurement, baseline: Measurement | None) -> None:
    job = measurement.job
    variant = job.precision if baseline else f"batch {job.batch_size}"
    cells = [case_name, job.attack, str(job.image_count), f"{job.library}, {variant}"]
    for field in ("attack_seconds", "total_seconds"):
        seconds = getattr(measurement, field)
        speedup = f" ({getattr(baseline, field) / seconds:.2f}×)" if baseline else ""
        cells.append(f"{seconds:.3g}{speedup}")
    cells.append(", ".join(f"{count}/{total}" for count, total in measurement.success_counts))
    print("|", " | ".join(cells), "|", flush=True)


def compare_libraries(
    case_name: str, job: Job, batch_sizes: dict[str, int], directory: str
) -> None:
    """Print the rows of the baselines in `batch_sizes`, and then of advbench."""

    def measure_baseline(baseline_job: Job) -> Measurement:
        values = run_subprocess(baseline_job, directory)
        if values["attack_seconds"] < MAX_REPEATED_SECONDS:  # Its total includes the repeats.
            values["total_seconds"] = time_baseline_command(baseline_job, directory)
        measurement = Measurement(baseline_job, **values)
        print_row(case_name, measurement, None)
        return measurement

    pilot_count = min(CASES[case_name].pilot_image_count, job.image_count)
    pilot_job = replace(job, image_count=pilot_count)
    pilots = [
        measure_baseline(replace(pilot_job, library=library, batch_size=min(size, pilot_count)))
        for library, size in batch_sizes.items()
    ]
    pilots.sort(key=attrgetter("attack_seconds"))
    # A baseline without input diversity does less work, so it is no reference for M-DI².
    baseline = next(
        pilot
        for pilot in pilots
        if job.attack != "mdifgsm" or pilot.job.library in BASELINES_WITH_DIVERSITY
    )
    if job.image_count > pilot_count:
        if pilots[0] is not baseline:
            measure_baseline(replace(pilots[0].job, image_count=job.image_count))
        baseline = measure_baseline(replace(baseline.job, image_count=job.image_count))
    for precision in ("auto", "float32") if job.attack == "mdifgsm" else ("auto",):
        job = replace(job, precision=precision, batch_size=job.image_count)
        values = run_subprocess(job, directory)
        values["total_seconds"] = time_advbench_command(job, directory)
        print_row(case_name, Measurement(job, **values), baseline)


def compare_commands(
    case_name: str, job: Job, libraries: list[str], repetition_count: int, directory: str
) -> None:
    """Print the median seconds of advbench's command and of the fastest of `libraries`.

    The first repetition runs each library, and the others only the fastest.
    """
    if job.attack == "mdifgsm":
        libraries = [library for library in libraries if library in BASELINES_WITH_DIVERSITY]
    jobs = {library: replace(job, library=library) for library in libraries}
    first_seconds = {name: time_baseline_command(jobs[name], directory) for name in libraries}
    library = min(first_seconds, key=first_seconds.__getitem__)
    baseline_seconds = [first_seconds[library]]
    own_seconds = [time_advbench_command(job, directory)]
    for _ in range(repetition_count - 1):
        baseline_seconds.append(time_baseline_command(jobs[library], directory))
        own_seconds.append(time_advbench_command(job, directory))
    baseline_median = median(baseline_seconds)
    own_median = median(own_seconds)
    cells = [case_name, job.attack, str(job.image_count), library]
    cells += [f"{baseline_median:.1f}", f"{own_median:.1f}", f"{baseline_median / own_median:.2f}×"]
    print("|", " | ".join(cells), "|", flush=True)


def find_batch_sizes(job: Job, case: Case, libraries: list[str], directory: str) -> dict[str, int]:
    """The fastest batch size of each baseline."""
    job = replace(
        job, image_count=case.pilot_image_count, candidate_batch_sizes=case.candidate_batch_sizes
    )
    return {
        library: run_subprocess(replace(job, library=library), directory)["batch_size"]
        for library in libraries
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imagenet", type=Path, required=True, help="images with a labels.csv")
    parser.add_argument("--cifar10", type=Path, help="a directory with train.h5 and test.h5")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--attacks", nargs="+", choices=ATTACK_BUDGETS, default=[*ATTACK_BUDGETS])
    parser.add_argument("--images", nargs="+", type=int, help="default: 1, and the case's count")
    parser.add_argument("--libraries", nargs="+", choices=BASELINES, default=BASELINES)
    parser.add_argument("--commands", type=int, metavar="REPETITIONS", help="time only commands")
    parser.add_argument("--batch-size", type=int, default=4, help="the baselines', with --commands")
    options = parser.parse_args()
    if "cnn32" in options.models and not options.cifar10:
        parser.error("the model cnn32 needs --cifar10")

    # The baselines were compiled to bytecode on installation, but a checkout may not be.
    compileall.compile_dir(SCRIPT_DIRECTORY.parent / "advbench", quiet=1)
    columns = "library | call, s | total, s | successes: source, target"
    if options.commands:
        columns = "baseline | its command, s | our command, s | speedup"
    print(f"| model | attack | images | {columns} |")
    print("| --- " * 7 + "|", flush=True)
    with TemporaryDirectory() as directory:
        for case_name in options.models:
            case = CASES[case_name]
            data_path = options.imagenet.resolve()
            if case_name == "cnn32":
                data_path = options.cifar10.resolve() / "test.h5"
                for seed, file in enumerate((case.model, case.target)):
                    train_small_cnn(options.cifar10 / "train.h5", Path(directory, file), seed=seed)
            base_job = Job(case.model, str(data_path))
            if not options.commands:
                batch_sizes = find_batch_sizes(base_job, case, options.libraries, directory)
            for attack in options.attacks:
                target = case.target if attack == "mdifgsm" else None
                for image_count in options.images or (1, case.image_count):
                    job = replace(base_job, attack=attack, image_count=image_count, target=target)
                    if options.commands:
                        job = replace(job, batch_size=options.batch_size)
                        libraries = options.libraries
                        compare_commands(case_name, job, libraries, options.commands, directory)
                    else:
                        compare_libraries(case_name, job, batch_sizes, directory)


if __name__ == "__main__":
    main()
