"""Time twenty small attack jobs as a sweep and as commands, and a dashboard of a thousand runs."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

JOB = ("experiment=attack", "model.name=resnet18.a1_in1k", "attack=fgsm", "data.limit=4")
BUDGETS = [f"{numerator}/255" for numerator in range(1, 21)]


def time_command(*arguments: str) -> float:
    program = Path(sys.executable).with_name("advbench")
    start = time.perf_counter()
    subprocess.run([program, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main(root: Path) -> None:
    separate_seconds = sum(
        time_command(*JOB, f"attack.eps={eps}", f"hydra.run.dir={root}/alone/{number}")
        for number, eps in enumerate(BUDGETS)
    )
    sweep_seconds = time_command(
        "-m", *JOB, f"attack.eps={','.join(BUDGETS)}", f"hydra.sweep.dir={root}/sweep"
    )
    print(f"20 commands: {separate_seconds:.1f} s; one sweep: {sweep_seconds:.1f} s")
    print(f"Speedup: {separate_seconds / sweep_seconds:.1f}×")

    ignore_large_files = shutil.ignore_patterns("wandb", "*.h5", "*.html", "job.json")
    for number in range(1000):
        copy = shutil.copytree(
            root / f"sweep/{number % 20}", root / f"many/{number}", ignore=ignore_large_files
        )
        config = copy / "config.yaml"
        config.write_text(re.sub("seed: 0", f"seed: {number // 20}", config.read_text()))
    build_seconds = time_command(
        "experiment=dashboard", f"data.path={root}/many", f"hydra.run.dir={root}/many"
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto((index := root / "many/index.html").as_uri())
        page.wait_for_selector(".plot svg")
        chart_seconds = time.perf_counter() - start
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        metrics = session.send("Performance.getMetrics")["metrics"]
        cpu_seconds = next(each["value"] for each in metrics if each["name"] == "ProcessTime")
    size = index.stat().st_size / 1e6
    print(f"1,000 runs: built in {build_seconds:.1f} s, {size:.0f} MB")
    print(f"Opened with charts in {chart_seconds:.1f} s; renderer CPU time {cpu_seconds:.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Path(directory))
