"""Weight recovery on simulated traces, across architectures, noise and countermeasures."""

import argparse
import time
from typing import Any

from advbench.sidechannel import MlpSimulator, recover_network
from advbench.sidechannel.evaluation.metrics import compute_recovery_metrics

CASES: list[dict[str, Any]] = [
    {},
    {"fused": True},
    *({"activation": name} for name in ("tanh", "sigmoid")),
    *({"traces": count} for count in (1000, 300)),
    *({"noise": noise} for noise in (3, 6, 15)),
    {"jitter": 0.05},
    *({"dummies": count} for count in (2, 8)),
    {"shuffle": True},
    {"layers": [8, 16, 4]},
    {"layers": [3, 6, 6, 6, 6, 2]},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[200, 201])
    parser.add_argument("--start", type=int, default=0, help="the first case to run, from 0")
    options = parser.parse_args()
    seeds = options.seeds
    print("| change | parameters | leaking | bit-exact | known but wrong | seconds per network |")
    print("| --- " * 6 + "|")
    for case in CASES[options.start :]:
        counts = dict.fromkeys(("leaking", "bit_exact", "wrong"), 0)
        start_time = time.perf_counter()
        for seed in seeds:
            data = MlpSimulator(seed=seed, **case).capture()
            recovery = recover_network(data.load(), data.field("inputs"), data.secret.sizes)
            metrics = compute_recovery_metrics(recovery, data.secret)
            for name in counts:
                counts[name] += round((metrics[name].value or 0) * metrics[name].n)
        name = " ".join(f"`{key}={value}`" for key, value in case.items()) or "none"
        seconds = (time.perf_counter() - start_time) / len(seeds)
        cells = [name, len(seeds) * metrics["leaking"].n, *counts.values(), f"{seconds:.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
