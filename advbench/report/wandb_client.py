"""All calls to the W&B library, with JSON values as arguments.

As a script, it serves those calls on standard input, so it imports nothing from advbench.
"""

import gc
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any


class WandbClient:
    """Holds the open W&B runs, each under the caller's `run_key`."""

    def __init__(self) -> None:
        # The library reads this when it starts its background process.
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        self._runs: dict[str, Any] = {}

    def start_run(
        self, run_key: str, directory: str, config: dict[str, Any], options: dict[str, Any]
    ) -> str | None:
        """Call `wandb.init` with `options`. Returns W&B's error message, or None on success."""
        import wandb

        settings = wandb.Settings(
            silent=options["mode"] == "offline",
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        # W&B stages tables here. By default they would stay in the home directory permanently.
        os.environ["WANDB_DATA_DIR"] = str(Path(directory, "wandb", "data"))
        try:
            self._runs[run_key] = wandb.init(
                dir=directory, config=config, settings=settings, reinit="create_new", **options
            )
        except wandb.Error as error:
            return str(error).strip() or type(error).__name__
        return None

    def define_curve(self, run_key: str, name: str, axis: str) -> None:
        self._runs[run_key].define_metric(name, step_metric=axis)

    def log_values(self, run_key: str, values: dict[str, float]) -> None:
        self._runs[run_key].log(values)

    def log_result(self, run_key: str, content: dict[str, Any]) -> None:
        """`content` has `metrics` and `notes`, and `tables`, `images` and `plots` by name."""
        import wandb

        entries = {**content["metrics"]}
        for name, table in content["tables"].items():
            entries[name] = wandb.Table(columns=table["columns"], data=table["rows"])
        for name, images in content["images"].items():
            entries[name] = [wandb.Image(path, caption=caption) for path, caption in images]
        for name, plot in content["plots"].items():
            from plotly.graph_objects import Figure

            entries[f"plots/{name}"] = wandb.Plotly(Figure(plot, _validate=False))
        self._runs[run_key].log(entries)
        self._runs[run_key].summary["notes"] = content["notes"]

    def finish_run(self, run_key: str, exit_code: int) -> str:
        """Returns the directory of the run's files."""
        run = self._runs.pop(run_key)
        directory = run.dir
        run.finish(exit_code=exit_code)
        return directory

    def fail_open_runs(self) -> None:
        for run_key in [*self._runs]:
            self.finish_run(run_key, 1)


def _preload_libraries() -> None:
    """Do the slow part of the first run, while the parent process imports torch."""
    # `wandb.Table` imports pandas if it is installed, only to test for a data frame.
    sys.modules["pandas"] = None  # type: ignore[assignment]
    gc.disable()
    import numpy  # noqa: F401
    import wandb
    from PIL import Image
    from plotly.graph_objects import Figure

    wandb.setup(wandb.Settings(mode="offline", silent=True, disable_git=True))
    Image.preinit()
    Figure({"data": [{"type": "scatter"}]}, _validate=False)
    gc.freeze()
    gc.enable()


def serve_requests() -> None:
    """Answer each line `[method, arguments]` with a line `[return value, traceback or null]`."""
    # Neither a library's output nor its child process may get the pipe of the responses.
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    client = WandbClient()
    _preload_libraries()
    try:
        print("ready", file=responses)
        for line in sys.stdin:
            method, arguments = json.loads(line)
            try:
                response = [getattr(client, method)(*arguments), None]
            except Exception:
                response = [None, traceback.format_exc()]
            print(json.dumps(response), file=responses)
    finally:
        client.fail_open_runs()


if __name__ == "__main__":
    serve_requests()
