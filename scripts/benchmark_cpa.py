"""Benchmark advbench's `Pearson` against scared's CPA, on simulated traces. Use an idle CPU.

Both of scared's distinguishers run at several batch sizes, and the fastest run is reported.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scared

from advbench.sidechannel import correlate

GUESS_COUNT = 512
STREAMING_SCRIPT = """
import resource, sys, time
import numpy as np
from advbench.sidechannel import Pearson, correlate
trace_count = int(sys.argv[1])
rng = np.random.default_rng(0)
hypotheses, traces = (rng.integers(-99, 99, (2000, n), np.int8) for n in (512, 5000))
correlate(hypotheses, traces)  # Load the kernels.
accumulator = Pearson()
start = time.perf_counter()
for _ in range(trace_count // 2000):
    accumulator.update(hypotheses, traces)
accumulator.compute()
seconds = time.perf_counter() - start
peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{trace_count:,} traces in batches of 2,000: {seconds:.2f} s, {peak_mib:.0f} MiB")
"""


def run_scared(
    distinguisher_class: Any, batch_size: int, hypotheses: np.ndarray, traces: np.ndarray
) -> np.ndarray:
    accumulator = distinguisher_class(precision="float32")
    for start in range(0, len(traces), batch_size):
        batch = slice(start, start + batch_size)
        accumulator.update(traces=traces[batch], data=hypotheses[batch])
    return accumulator.compute()


def measure_min_time(run: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    """The fastest time in seconds, and the correlations."""
    time.sleep(0.3)  # The other library's threads busy-wait after their work.
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return min(times), result


def print_comparison(trace_count: int, sample_count: int, dtype: str, repeats: int) -> None:
    """Print one row of the Markdown table. Errors are against float64, on a submatrix."""
    rng = np.random.default_rng(0)
    hypotheses = rng.binomial(8, 0.5, (trace_count, GUESS_COUNT)).astype(np.uint8)
    noise = 20 * rng.standard_normal((trace_count, sample_count), np.float32)
    offset = 100 if dtype == "uint8" else 0
    traces = ((noise + 5 * hypotheses[:, :1]).clip(-100, 127) + offset).astype(dtype)
    expected = np.corrcoef(hypotheses[:, :8].T, traces[:, :64].T)[:8, 8:]

    batch_sizes = sorted({min(size, trace_count) for size in (1000, 2500, 5000, trace_count)})
    scared_runs = [
        measure_min_time(partial(run_scared, cls, batch_size, hypotheses, traces), repeats)
        for cls in (scared.CPADistinguisher, scared.CPAAlternativeDistinguisher)
        for batch_size in batch_sizes
    ]
    scared_run = min(scared_runs, key=lambda run: run[0])
    advbench_run = measure_min_time(partial(correlate, hypotheses, traces), repeats)

    cells = [f"{trace_count:,} × {sample_count:,}", dtype]
    for seconds, correlations in (scared_run, advbench_run):
        cells += [f"{seconds:.3g}", f"{np.abs(correlations[:8, :64] - expected).max():.0e}"]
    cells.append(f"{scared_run[0] / advbench_run[0]:.1f}×")
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    # These run first, because a child process inherits its parent's peak memory.
    for trace_count in (20_000, 200_000):
        subprocess.run([sys.executable, "-c", STREAMING_SCRIPT, str(trace_count)], check=True)
    print("\n| traces | type | scared, s | error | advbench, s | error | ratio |")
    print("| --- " * 7 + "|")
    for dtype in ("int8", "uint8", "float32"):
        print_comparison(20_000, 5000, dtype, repeats)
    for trace_count, sample_count in ((50, 5000), (1000, 500), (100_000, 200)):
        for dtype in ("int8", "float32"):
            print_comparison(trace_count, sample_count, dtype, repeats)


if __name__ == "__main__":
    main()
